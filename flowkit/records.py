"""What a sequence's folder says about itself: how it was made, and where its files lie."""

import hashlib
import json
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import multimode
from typing import Any

import flowkit
from flowkit.core.checks import check_choice, checked
from flowkit.core.errors import InputError, naming
from flowkit.core.types import PathLike
from flowkit.io.clips import Clip
from flowkit.io.documents import read_document
from flowkit.io.folders import is_picture, list_files
from flowkit.io.frames import Frames
from flowkit.results.modes import MODES
from flowkit.results.outputs import BACKWARD, label_of

RECORD = ".flowkit-run.json"
SCHEMA = "flowkit.sequence/2"
UNMATCHED = "unmatched"
_ROLES = ("occlusion", "confidence", "lighting")
SUBFOLDERS = (
    UNMATCHED,
    *_ROLES,
    *(side + role for side in (BACKWARD, "right") for role in ("", *(f"_{r}" for r in _ROLES))),
)
"""The folders beside the results. None of them holds forward results."""
_CHOICES = ("pattern", "every", "start", "end", "scale", "axes")
"""The settings that are arguments of `Frames`."""


@dataclass(frozen=True)
class Record:
    """How a folder of results was made.

    Parameters
    ----------
    document : dict
        Its `flowkit.sequence` JSON, of either version. The first has no `files` or `pixels`.
    """

    document: Mapping[str, Any]

    @classmethod
    def of(cls, clip: Clip, settings: Mapping[str, Any]) -> "Record":
        frames = clip.frames
        places = b"\0".join(os.fsencode(one.source.resolve()) for one in clip.sources)
        document = {
            "schema": SCHEMA,
            "flowkit": flowkit.__version__,
            "source": " and ".join(one.source.resolve().name for one in clip.sources),
            "source_digest": "".join(one.digest() for one in clip.sources),
            "place_digest": hashlib.sha256(places).hexdigest()[:32],
            "settings": {**settings, **_choices(frames)},
            "frame_rate": frames.rate and frames.rate / frames.selection.every,
            "pixels": {
                "source": frames.source_size,
                "results": frames.size,
                "vectors_in": "results",
            },
            "one_file": [one.is_video for one in clip.sources],
            "files": [one.fingerprints() for one in clip.sources],
        }
        return cls(json.loads(json.dumps(document)))

    @property
    def settings(self) -> dict[str, Any]:
        """All that affects the results: the method's settings, and the run's."""
        return self.document["settings"]

    @property
    def mode(self) -> str:
        """The kind of the results: "flow", "stereo", "affine" or "defocus"."""
        return self.settings["mode"]

    @property
    def every(self) -> int:
        """The source's frames that each result spans."""
        return self.settings.get("every", 1)

    @property
    def scale(self) -> float:
        """The results' size over the frames'. Vectors are in the results' pixels."""
        return self.settings.get("scale", 1.0)

    @property
    def frame_rate(self) -> float | None:
        """Results a second of footage, if the source has a rate."""
        return self.document.get("frame_rate")

    @property
    def is_current(self) -> bool:
        """Whether this version of flowkit wrote it. Another's methods may give other results."""
        return (self.document["schema"], self.document.get("flowkit")) == (
            SCHEMA,
            flowkit.__version__,
        )

    def frames(self, source: PathLike) -> Frames:
        """The source's frames as the run chose and shrank them."""
        if MODES[self.mode].two_sources:
            raise InputError(f"{source}: {self.mode} results come from two sources, not from one")
        return Frames(
            source, **{key: self.settings[key] for key in _CHOICES if key in self.settings}
        )

    def suffixes(self) -> dict[str, str]:
        """The extension of each role that a pair has. The result is last, as in writing."""
        asked = {role: self.settings.get(f"{role}_format") for role in _ROLES}
        suffixes = {role: suffix for role, suffix in asked.items() if suffix}
        if self.settings.get("both"):
            suffixes["occlusion"] = ".png"
            suffixes |= {f"{BACKWARD}_{role}": suffix for role, suffix in suffixes.items()}
            suffixes[BACKWARD] = self.settings["format"]
        return {**suffixes, "result": self.settings["format"]}

    def folder_of(self, role: str, folder: Path) -> Path:
        return folder if role == "result" else folder / label_of(role, self.mode)

    def existing(self, folder: Path) -> list[Path]:
        """The files in `folder` that this run wrote, or would write."""
        found = []
        for role, suffix in {**self.suffixes(), UNMATCHED: ".txt"}.items():
            if (place := self.folder_of(role, folder)).is_dir():
                found += self._own(list_files(place, [suffix]), role, folder)
        return found

    def earlier_results(self, folder: Path) -> dict[str, str]:
        """The pairs in `folder` that another version of flowkit made, each with that version."""
        known = self.document.get("earlier_results", {})
        if self.is_current and not known:
            return {}
        names = [path.stem for path in list_files(folder, [self.settings["format"]])]
        if self.is_current:
            return {name: known[name] for name in names if name in known}
        if "files" in self.document:
            names = [path.stem for path in self.existing(folder) if path.parent == folder]
        else:
            names = [
                name for name in names if not is_picture(folder / (name + self.settings["format"]))
            ]
        return {name: known.get(name, str(self.document.get("flowkit"))) for name in names}

    def _own(self, paths: list[Path], role: str, folder: Path) -> list[Path]:
        if "files" not in self.document:  # All that is known is that they came after the record.
            start = (folder / RECORD).stat().st_mtime_ns
            later = [path for path in paths if path.stat().st_mtime_ns >= start]
            later = [path for path in later if role != "result" or not is_picture(path)]
            # A run's names are one series, and a user's own file beside them is not of it.
            series = {path: re.sub(r"\d+|^[a-zA-Z]$", "#", path.stem) for path in later}
            commonest = multimode(series.values())
            return [path for path in later if series[path] in commonest]
        source = -1 if role.startswith(BACKWARD) else 0
        if self.document["one_file"][source]:
            return [path for path in paths if re.fullmatch(r"frame_\d{6,}", path.stem)]
        stems = {Path(name).stem for name in self.document["files"][source]}
        return [path for path in paths if path.stem in stems]

    def differences(self, earlier: "Record") -> list[str]:
        """Why this run's results may not join those of `earlier`."""
        before, now = earlier.settings, self.settings
        changes = [
            f"{key} was {before.get(key)!r} and is now {now.get(key)!r}"
            for key in sorted(before.keys() | now.keys())
            if before.get(key) != now.get(key)
        ]
        same_start, same_place = (
            earlier.document.get(key) == self.document[key]
            for key in ("source_digest", "place_digest")
        )
        could_be_edits = same_place and not any(self.document["one_file"])
        if not changes and (not same_start or (self.edited(earlier) and not could_be_edits)):
            changes.append(
                f"the frames differ from those it read in {earlier.document.get('source')}"
            )
        return changes

    def edited(self, earlier: "Record") -> set[str]:
        """The names of the pairs that have a frame whose content has changed since `earlier`."""
        sources = self.document["files"]
        names = [Path(name).stem for name in sources[0]]
        changed = {
            index
            for now, before in zip(sources, earlier.document.get("files", ()), strict=False)
            for index, (digest, old) in enumerate(zip(now.values(), before.values(), strict=False))
            if digest != old
        }
        if len(sources) == 1:  # A frame is also the second of the pair before.
            changed |= {index - 1 for index in changed if index}
        return {names[min(index, len(names) - 1)] for index in changed}


def _choices(frames: Frames) -> dict[str, Any]:
    """The arguments that would choose these frames again, but for those at their defaults."""
    chosen = frames.selection
    start, end = (
        f"{bound.value:f}".rstrip("0").rstrip(".") + ("s" if bound.in_seconds else "f")
        if math.isfinite(bound.value)
        else None
        for bound in (chosen.start, chosen.end)
    )
    values = zip(
        _CHOICES, (frames.pattern, chosen.every, start, end, frames.scale, frames.axes), strict=True
    )
    return {key: value for key, value in values if value not in (None, 1)}


def read_record(folder: PathLike) -> Record | None:
    """Read the record of the run that wrote a folder.

    Parameters
    ----------
    folder : path

    Returns
    -------
    Record or None
        None if the folder has none.

    Raises
    ------
    InputError
        If the record is damaged, or a later version's.

    Examples
    --------
    >>> print(read_record("data/samples/flow"))
    None
    """
    path = Path(folder) / RECORD
    if not path.exists():
        return None
    document = read_document(path, SCHEMA)
    with naming(path):
        settings = checked("settings", document.get("settings"), dict)
        check_choice("mode", settings.get("mode"), MODES)
        checked("format", settings.get("format"), str)
        checked("frame_rate", document.get("frame_rate"), float | None)
        checked("earlier_results", document.get("earlier_results", {}), dict)
        if "files" in document:
            checked("files", document["files"], tuple[dict, ...])
            checked("one_file", document.get("one_file"), tuple[bool, ...])
    return Record(document)


def unmatched(folder: PathLike) -> dict[str, str]:
    """List a run's pairs whose frames show nothing in common, as across a cut.

    Parameters
    ----------
    folder : path

    Returns
    -------
    dict
        From each pair's name to the reason.

    Examples
    --------
    >>> unmatched("data/samples/flow")
    {}
    """
    place = Path(folder) / UNMATCHED
    paths = list_files(place, [".txt"]) if place.is_dir() else []
    return {path.stem: path.read_text("utf-8", "replace").strip() for path in paths}
