"""A report as CSV, for spreadsheets, and as JUnit XML, for CI servers."""

import csv
import io
from collections.abc import Iterable, Mapping
from pathlib import Path
from xml.etree import ElementTree

from flowkit.core.text import printable
from flowkit.evaluation.gates import describe
from flowkit.evaluation.stored import Entry
from flowkit.evaluation.tables import headline
from flowkit.io.files import write_atomically

CSV_SCHEMA = "flowkit.pairs/1"
COMPARISON_CSV_SCHEMA = "flowkit.winners/1"
JUNIT_SCHEMA = "flowkit.junit/1"


def write_csv(path: Path, report: Entry) -> None:
    """One row a pair. A region that a pair lacks has empty cells."""
    regions = [(region, metric) for region in report["regions"] for metric in ("epe", "er")]
    plain = ("pixels", "density", "seconds")
    stated = ("epe_ratio_80", "calibration_gap") if report["confidence"] else ()
    rows = []
    for pair in report["pairs"]:
        found = {name: region["metrics"] for name, region in pair["regions"].items()}
        rows.append(
            [
                pair["name"],
                pair["subset"],
                *(pair["metrics"][metric] for metric in report["metrics"]),
                *(pair[key] for key in plain),
                *(found.get(region, {}).get(metric) for region, metric in regions),
                *(pair["confidence"][key] for key in stated),
            ]
        )
    header = ["name", "subset", *report["metrics"], *plain, *map("_".join, regions), *stated]
    _write_rows(path, header, rows, CSV_SCHEMA)


def write_comparison_csv(path: Path, comparison: Entry) -> None:
    """One row a pair, and one column a method."""
    header = ["name", *(method["name"] for method in comparison["methods"]), "winner"]
    rows = ([one["name"], *one["values"].values(), one["winner"]] for one in comparison["pairs"])
    _write_rows(path, header, rows, COMPARISON_CSV_SCHEMA)


def write_unscored_csv(path: Path, reason: str) -> None:
    _write_rows(path, ["error"], [[reason]], CSV_SCHEMA)


def write_junit(path: Path, report: Entry) -> None:
    """One test for each check, and one for each pair, which carries its figures."""
    facts = {"average": report["average"], **report["data"], **report["settings"]}
    suite = _suite({**facts, "method_name": report["method"]})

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
    _write_suite(path, suite)


def write_unscored_junit(path: Path, reason: str) -> None:
    suite = _suite({})
    test = ElementTree.SubElement(suite, "testcase", classname="flowkit.gates", name="scoring")
    ElementTree.SubElement(test, "error", message=printable(reason))
    _write_suite(path, suite)


def _suite(facts: Mapping[str, object]) -> ElementTree.Element:
    suite = ElementTree.Element("testsuite", name="flowkit evaluate")
    properties = ElementTree.SubElement(suite, "properties")
    for name, value in {"schema": JUNIT_SCHEMA, **facts}.items():
        ElementTree.SubElement(properties, "property", name=name, value=printable(value))
    return suite


def _write_suite(path: Path, suite: ElementTree.Element) -> None:
    kinds = {"tests": "testcase", "failures": "*/failure", "errors": "*/error"}
    counts = {name: str(len(suite.findall(where))) for name, where in kinds.items()}
    suite.attrib |= counts
    root = ElementTree.Element("testsuites", counts)
    root.append(suite)
    ElementTree.indent(root)
    write_atomically(path, ElementTree.tostring(root, "utf-8", xml_declaration=True) + b"\n")


def _write_rows(path: Path, header: list[str], rows: Iterable[list[object]], schema: str) -> None:
    text = io.StringIO()
    lines: list[list[object]] = [[*header, "schema"], *([*row, schema] for row in rows)]
    csv.writer(text).writerows(map(_inert, line) for line in lines)
    write_atomically(path, text.getvalue().encode())


def _inert(cell: object) -> object:
    """A spreadsheet would run text that starts like a formula."""
    if not isinstance(cell, str):
        return cell
    text = printable(cell)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
