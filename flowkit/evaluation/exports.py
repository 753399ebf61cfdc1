"""A report as CSV, for spreadsheets, and as JUnit XML, for CI servers."""

import csv
import io
from pathlib import Path
from xml.etree import ElementTree

from flowkit.evaluation.gates import Entry, describe
from flowkit.evaluation.tables import headline
from flowkit.io.files import write_atomically
from flowkit.text import printable

CSV_SCHEMA = "flowkit.pairs/1"
JUNIT_SCHEMA = "flowkit.junit/1"


def write_csv(path: Path, report: Entry) -> None:
    """One row a pair. A region that a pair lacks has empty cells."""
    regions = [(region, metric) for region in report["regions"] for metric in ("epe", "er")]
    plain = ("pixels", "density", "seconds")
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(
        ["name", "subset", *report["metrics"], *plain, *map("_".join, regions), "schema"]
    )
    for pair in report["pairs"]:
        found = {name: region["metrics"] for name, region in pair["regions"].items()}
        writer.writerow(
            [
                _inert(pair["name"]),
                pair["subset"],
                *(pair["metrics"][metric] for metric in report["metrics"]),
                *(pair[key] for key in plain),
                *(found.get(region, {}).get(metric) for region, metric in regions),
                CSV_SCHEMA,
            ]
        )
    write_atomically(path, text.getvalue().encode())


def write_junit(path: Path, report: Entry) -> None:
    """One test for each check, and one for each pair, which carries its figures."""
    counts = {
        "tests": str(len(report["gates"]) + len(report["pairs"])),
        "failures": str(sum(not check["passed"] for check in report["gates"])),
        "errors": "0",
    }
    root = ElementTree.Element("testsuites", counts)
    suite = ElementTree.SubElement(root, "testsuite", counts, name="flowkit evaluate")
    properties = ElementTree.SubElement(suite, "properties")
    facts = {"schema": JUNIT_SCHEMA, "average": report["average"]}
    for name, value in {**facts, **report["data"], **report["settings"]}.items():
        ElementTree.SubElement(properties, "property", name=name, value=printable(value))

    def add(group: str, name: str, output: str) -> ElementTree.Element:
        test = ElementTree.SubElement(suite, "testcase", classname=group, name=printable(name))
        ElementTree.SubElement(test, "system-out").text = printable(output)
        return test

    for check in report["gates"]:
        name = f"{check['scope']}: {check['metric']} {check['kind']}"
        test = add("flowkit.gates", name, describe(check))
        if not check["passed"]:
            test.insert(0, ElementTree.Element("failure", message=printable(describe(check))))
    worse = {pair["name"] for pair in report["baseline"]["worse"]} if report["baseline"] else ()
    for pair in report["pairs"]:
        remarks = [headline(pair), "got worse" if pair["name"] in worse else None, pair["hint"]]
        add("flowkit.pairs", pair["name"], "; ".join(filter(None, remarks)))
    ElementTree.indent(root)
    write_atomically(path, ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n")


def _inert(name: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    name = printable(name)
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
