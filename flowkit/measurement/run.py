"""Measurements into files: of one pair, or of a sequence that resumes and shards."""

import math
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, get_args

import numpy as np

from flowkit.core.errors import NoMatchError, naming
from flowkit.core.pairs import checked_pair
from flowkit.core.parallel import checked_threads
from flowkit.core.text import printable
from flowkit.io.documents import write_document
from flowkit.io.files import check_outputs, write_atomically
from flowkit.io.frames import Frame
from flowkit.io.images import PREVIEW_ENDING, encode_picture, read_image
from flowkit.io.outputs import check_replaceable
from flowkit.measurement.footage import Footage, Masks, PairedClip
from flowkit.measurement.measure import measure
from flowkit.measurement.preview import preview_of
from flowkit.measurement.result import FAILED, Measurement, in_units
from flowkit.measurement.settings import Format, MeasureSettings, Pairing
from flowkit.measurement.tables import Table, encoded, read_columns, record_of, table_of
from flowkit.records import UNMATCHED, Record
from flowkit.sequences import SequenceOutcome, SequenceRun

_AVERAGED = "u", "v", "vorticity", "divergence", "exx", "eyy", "exy"
_STATISTICS = "statistics/mean", "statistics/rms"
_PIXELS_AT_ONCE = 2**23
"""Of the pairs that are measured side by side, which then take about 2 GiB."""


@dataclass(frozen=True)
class Measurer:
    """How each pair is measured and written."""

    settings: MeasureSettings
    masks: Masks
    step: int
    suffix: str
    preview: bool
    threads: int | None

    @cached_property
    def record(self) -> dict[str, Any]:
        return record_of(self.settings, self.step)

    def measure(self, images: list[np.ndarray], init: np.ndarray | None = None) -> Measurement:
        return measure(
            images[0], images[1], **asdict(self.settings), init=init, threads=self.threads
        )

    def encoded(self, found: Measurement, role: str) -> bytes:
        if role == "preview":
            return encode_picture(".png", preview_of(found))
        return encoded(table_of(found.sampled(self.step)), self.record, self.suffix)

    def write_pair(
        self, paths: tuple[Path, Path], result: Path, *, overwrite: bool
    ) -> tuple[Measurement, dict[str, Path]]:
        """Gives the measurement, and the files by their role."""
        outputs = {"record": result.with_name(f"{result.name}.json"), "result": result}
        if self.preview:
            outputs["preview"] = result.with_name(result.stem + PREVIEW_ENDING)
        check_outputs(outputs.values(), [*paths, *self.masks.files])
        check_replaceable(outputs.values(), overwrite=overwrite)
        first, second = map(read_image, paths)
        with naming(*paths):
            images = checked_pair(first, second)
        shown = [
            self.masks.applied(one, path.stem) for one, path in zip(images, paths, strict=True)
        ]
        with naming(*paths):
            found = self.measure(shown)
        for role in outputs.keys() - {"record"}:
            write_atomically(outputs[role], self.encoded(found, role))
        write_document(outputs["record"], self.record | {"frames": [path.name for path in paths]})
        return found, outputs


class _MeasureRecord(Record):
    def suffixes(self) -> dict[str, str]:
        return ({"preview": ".png"} if self.settings["preview"] else {}) | super().suffixes()

    def existing(self, folder: Path) -> list[Path]:
        """With previews and statistics of any format, so that a fresh start leaves none stale."""
        drawn = _MeasureRecord({**self.document, "settings": self.settings | {"preview": True}})
        names = (f"{name}.{kind}" for name in _STATISTICS for kind in get_args(Format))
        return [*Record.existing(drawn, folder), *filter(Path.exists, map(folder.joinpath, names))]


class _Pair(NamedTuple):
    paths: dict[str, Path]
    second: Frame
    images: list[np.ndarray]


@dataclass(frozen=True, eq=False, kw_only=True)
class MeasureRun(SequenceRun):
    """A folder with a table for each pair, a record of units, and mean and RMS fields."""

    measurer: Measurer
    pairing: Pairing

    @cached_property
    def clip(self) -> PairedClip:
        return PairedClip(self.frames, pairing=self.pairing)

    @cached_property
    def footage(self) -> Footage:
        return Footage(self.clip, self.measurer.masks)

    def measure_all(self, **options: Any) -> tuple[SequenceOutcome, dict[str, Path]]:
        """`run`, and then the record and, once no pair is missing, the statistics."""
        measurer, record = self.measurer, self.folder / "measurement.json"
        fields = {Path(one).name: self.folder / (one + measurer.suffix) for one in _STATISTICS}
        check_outputs([record, *fields.values()], [*self.clip.files, *measurer.masks.files])
        check_replaceable([record, *fields.values()], overwrite=options["overwrite"])
        threads, pairs = checked_threads(measurer.threads), self.clip.pair_count or math.inf
        # The solver is mostly serial, so cores gain more from pairs side by side.
        most = 1 if self.pairing == "reference" else _PIXELS_AT_ONCE // math.prod(self.frames.size)
        options |= {"at_once": max(1, min(threads, pairs, most)), "overlap": threads > 1}
        measurer = replace(measurer, threads=threads // options["at_once"])
        outcome = self.run(lambda: measurer, **options)  # type: ignore[arg-type,return-value]
        facts = {"pairs": self.pairing, "background_removed": bool(self.footage.backgrounds)}
        write_document(record, measurer.record | facts)
        results = [self.folder / (first.name + measurer.suffix) for first, _ in self.clip.pairs()]
        if len(results) < 2 or not all(map(Path.exists, results)):
            return outcome, {"record": record}
        for path, table in zip(fields.values(), self._statistics(results), strict=True):
            write_atomically(path, encoded(table, measurer.record, measurer.suffix))
        return outcome, {"record": record, **fields}

    def _statistics(self, results: list[Path]) -> list[Table]:
        """The mean, and the RMS about it, over the pairs that measured each point (Welford)."""
        grid = self._nothing().sampled(self.measurer.step)
        count, mean, squares = np.zeros((3, len(_AVERAGED), *grid.flag.shape))
        for path in results:
            values = np.reshape(list(read_columns(path, _AVERAGED).values()), mean.shape)
            count += np.isfinite(values)
            change = np.nan_to_num(values - mean)
            mean += change / np.maximum(count, 1)
            squares += change * np.nan_to_num(values - mean)
        rms = np.sqrt(squares / np.maximum(count, 1))
        places = dict(zip("xy", np.meshgrid(grid.x, grid.y), strict=True))
        return [
            places
            | dict(zip(_AVERAGED, np.where(count, field, np.nan).astype(np.float32), strict=True))
            | {"count": count[0].astype(np.int32)}
            for field in (mean, rms)
        ]

    def _nothing(self) -> Measurement:
        flag = np.full(self.frames.size[::-1], FAILED, np.uint8)
        return in_units(np.zeros((10, *flag.shape), np.float32), flag, self.measurer.settings)

    def _record(self) -> Record:
        measurer = self.measurer
        settings = {"job": "measure", "mode": self.mode, "format": measurer.suffix}
        chosen = {"pairs": self.pairing, "step": measurer.step, "preview": measurer.preview}
        shared = {"masks, background or reference": self.footage.digest()}
        return _MeasureRecord.of(self.clip, settings | chosen | shared | asdict(measurer.settings))

    def _read(self, folder: Any, frames: tuple[Frame, Frame]) -> Any:
        return _Pair(folder.paths(*frames), frames[1], self.footage.images(*frames))

    def _solve(self, estimator: Any, item: Any) -> Any:
        try:
            return item.paths, estimator.measure(item.images, self.footage.guess(item.second)), ""
        except NoMatchError as error:
            return item.paths, self._nothing(), str(error)

    def _encode(self, item: Any) -> Any:
        paths, found, reason = item
        marker = self.folder / UNMATCHED / f"{paths['result'].stem}.txt"
        files = {path: [self.measurer.encoded(found, role)] for role, path in paths.items()}
        return {marker: [f"{printable(reason)}\n".encode()] if reason else [], **files}
