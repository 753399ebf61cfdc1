"""Any `Estimator` over a folder or a video: one file a pair, resumable, in shards."""

import hashlib
import math
import re
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, closing
from dataclasses import KW_ONLY, dataclass
from functools import cached_property, partial
from itertools import chain, islice
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np

from flowkit.core.checks import check_choice
from flowkit.core.errors import InputError, NoMatchError, naming, setting
from flowkit.core.fields import known
from flowkit.core.pairs import checked_mask, checked_pair, size_of
from flowkit.core.parallel import ahead
from flowkit.core.text import printable
from flowkit.core.types import Estimator, Progress, silent
from flowkit.io.clips import Clip
from flowkit.io.field_index import FieldIndex
from flowkit.io.fields import read_field
from flowkit.io.frames import Frame, Frames
from flowkit.io.pixels import shrunk
from flowkit.records import UNMATCHED, Record
from flowkit.results.modes import MODES
from flowkit.results.outputs import COMPANIONS, ImagePair
from flowkit.sequence_folder import Files, SequenceFolder, write_files

_SLACK_PIXELS, _MOST_SLACK = 1_000_000, 4
"""Pixels, and pairs, that may wait for each thread. A small pair is solved sooner than a disk
confirms its file, and ten of them sooner than a cut is told."""


@dataclass(frozen=True)
class Shard:
    """One part of a run, which takes every `count`-th pair.

    Parameters
    ----------
    index, count : int, default 1
        This is part `index`, from 1, of `count`.
    """

    index: int = 1
    count: int = 1

    def __post_init__(self) -> None:
        if not 1 <= self.index <= self.count:
            raise InputError(f"there is no shard {self}: shards run from 1/N to N/N")

    def __str__(self) -> str:
        return f"{self.index}/{self.count}"

    @classmethod
    def parse(cls, text: str) -> Self:
        if not (match := re.fullmatch(r"(\d{1,9})/(\d{1,9})", text.strip())):
            raise InputError(f"a shard is written I/N, such as 2/8, not {text!r}")
        return cls(int(match[1]), int(match[2]))


class SequenceOutcome(NamedTuple):
    """What one call of `SequenceRun.run` did.

    Parameters
    ----------
    computed, kept : int
        The pairs that it estimated, and those that an earlier run had finished.
    """

    computed: int
    kept: int


class _Item(NamedTuple):
    paths: dict[str, Path]
    """By role."""
    pair: ImagePair
    guess: Path | None = None


@dataclass(frozen=True, eq=False)
class SequenceRun:
    """Any `Estimator` over consecutive frames, with a file for each pair.

    Parameters
    ----------
    frames : Frames
        In stereo, the left camera's.
    folder : Path
        Where the results and their record go.
    settings : dict
        All that affects the results, as JSON values. A run resumes only under the same.
    mode : {"flow", "stereo", "affine", "defocus"}, default "flow"
    suffix : str, optional
        The results' extension, if not the mode's usual one.
    both : bool, default False
        Also write the backward results and the occlusion masks.
    right : Frames, optional
        In stereo, the right camera's.
    init : Path, optional
        A folder with the estimator's `init` for each pair, named after the pair's first frame.
    ignore : ndarray, shape (H, W), optional
        A mask of the frames' unscaled size, which the estimator gets as `ignore`.
    confidence, lighting : str, optional
        The extensions in which to write each pair's confidence and gain.

    Examples
    --------
    >>> from pathlib import Path
    >>> from flowkit.io.frames import Frames
    >>> solver = flowkit.FilterFlow(preset="fast")
    >>> run = SequenceRun(Frames("data/samples/flow"), Path("shot"), solver.describe())
    >>> run.run(lambda: solver)
    SequenceOutcome(computed=1, kept=0)
    """

    frames: Frames
    folder: Path
    settings: Mapping[str, Any]
    mode: str = "flow"
    suffix: str | None = None
    both: bool = False
    _: KW_ONLY
    right: Frames | None = None
    init: Path | None = None
    ignore: np.ndarray | None = None
    confidence: str | None = None
    lighting: str | None = None

    def __post_init__(self) -> None:
        check_choice("mode", self.mode, MODES)
        mode = MODES[self.mode]
        if self.suffix not in (None, *mode.suffixes):
            allowed = ", ".join(mode.suffixes)
            raise InputError(f"{self.mode} mode writes {allowed}, not {self.suffix}")
        for role, suffix in self._companions.items():
            check_choice(f"the format of {setting(role)}", suffix, COMPANIONS[role].suffixes)
        if mode.two_sources != (self.right is not None):
            wanted = "a left and a right sequence" if mode.two_sources else "one sequence, not two"
            raise InputError(f"{self.frames.source}: {self.mode} mode takes {wanted}")
        if self.init and not self.init.is_dir():
            raise InputError(
                f"{self.init}: for a sequence, {setting('init')} is a folder, with a file a pair"
            )
        if self.init and self.folder.resolve().is_relative_to(self.init.resolve()):
            raise InputError(f"{self.folder}: it lies among the guesses; use another folder")

    @cached_property
    def clip(self) -> Clip:
        return Clip(self.frames, self.right)

    def run(
        self,
        make_estimator: Callable[[], Estimator],
        *,
        resume: bool = False,
        overwrite: bool = False,
        shard: Shard | None = None,
        progress: Progress = silent,
        notify: Callable[[str], None] = lambda message: None,
        at_once: int = 1,
        overlap: bool = True,
    ) -> SequenceOutcome:
        """Estimate the pairs and write their files. A pair without a match is written as unknown.

        Parameters
        ----------
        make_estimator : callable
            Gives the `Estimator`, once a pair needs it. A frame is the same array object in both
            of its pairs, so the estimator can keep its features.
        resume, overwrite : bool, default False
            Keep the finished pairs; or remove another run's results and start afresh.
        shard : Shard, optional
            By default, every pair.
        progress : callable, optional
            Is called with a stage's name, the pairs done, and their total or None.
        notify : callable, optional
            Is told the disk space needed, in a sentence.
        at_once : int, default 1
            Pairs to solve together. At 1, the estimator is called in order, on this thread.
        overlap : bool, default True
            Read and write on other threads.

        Returns
        -------
        SequenceOutcome

        Raises
        ------
        InputError
            If a frame is damaged, or the folder holds another run or files of the results' names.
        RunError
            If the disk cannot hold the results.
        """
        shard = shard or Shard()
        if overwrite and (resume or shard.count > 1):
            raise InputError(
                f"{setting('overwrite')} starts afresh, so it goes with neither "
                f"{setting('resume')} nor {setting('shard')}"
            )
        folder = SequenceFolder(
            self.folder, self._record(), self.clip, resume, overwrite, shard.count
        )
        total = self.clip.pair_count
        if total is not None:
            total = len(range(shard.index - 1, total, shard.count))
        computed = kept = 0

        def unfinished() -> Iterator[tuple[Frame, Frame]]:
            nonlocal kept
            for frames in islice(self.clip.pairs(), shard.index - 1, None, shard.count):
                if folder.has_finished(*frames):
                    kept += 1
                else:
                    yield frames

        helpers = at_once if overlap else 0
        slack = min(max(_SLACK_PIXELS // math.prod(self.frames.size), 1), _MOST_SLACK)
        with ExitStack() as stack:

            def stage(work: Callable[[Any], Any], items: Any, *counts: int) -> Iterator[Any]:
                return stack.enter_context(closing(ahead(work, items, *counts)))

            items = stage(partial(self._read, folder), unfinished(), helpers)
            if (item := next(items, None)) is None:
                return SequenceOutcome(0, kept)
            progress("Pairs", 0, total and total - kept)
            solve = partial(self._solve, make_estimator())
            # `chain` would keep a list, and so the first frames, to the end.
            items = stage(solve, chain(iter([item]), items), at_once if at_once > 1 else 0, slack)
            # Only a first result shows that the run can start, and how much it will write.
            files = self._encode(next(items))
            folder.claim(files, total and total - kept, notify)
            write_files(files)
            del item, files
            written = stage(lambda item: write_files(self._encode(item)), items, helpers * slack)
            for computed, _ in enumerate(chain([None], written), 1):
                progress("Pairs", computed, total and total - kept)
        folder.check_record()  # Another shard may have started at the same moment.
        return SequenceOutcome(computed, kept)

    @property
    def _companions(self) -> dict[str, str]:
        asked = {"confidence": self.confidence, "lighting": self.lighting}
        return {role: suffix for role, suffix in asked.items() if suffix is not None}

    @cached_property
    def _given(self) -> dict[str, np.ndarray]:
        """The estimator's further arguments."""
        if self.ignore is None:
            return {}
        mask = checked_mask(self.ignore, np.broadcast_to(0, self.frames.source_size[::-1]))
        return {"ignore": shrunk(mask.astype(np.float32), self.frames.scale) > 0}

    @cached_property
    def _guesses(self) -> FieldIndex | None:
        return FieldIndex(self.init) if self.init else None

    def _record(self) -> Record:
        suffix = self.suffix or MODES[self.mode].suffixes[0]
        settings = {**self.settings, "mode": self.mode, "format": suffix, "both": self.both}
        settings |= {f"{role}_format": suffix for role, suffix in self._companions.items()}
        settings |= {
            key: hashlib.sha256(mask.tobytes()).hexdigest()[:32]
            for key, mask in self._given.items()
        }
        if self._guesses:
            sums = [zlib.crc32(path.read_bytes()) for path in self._guesses.fields_except(())]
            settings["init"] = hashlib.sha256(str(sums).encode()).hexdigest()[:32]
        return Record.of(self.clip, settings)

    def _read(self, folder: SequenceFolder, frames: tuple[Frame, Frame]) -> _Item:
        first, second = frames
        pair = ImagePair(
            first.read(), second.read(), (first.label, second.label), self.mode, folder.settings
        )
        with naming(*pair.names):
            checked_pair(pair.first, pair.second, same_size=MODES[self.mode].same_size)
        guess = guess_for(self._guesses, first.name) if self._guesses else None
        return _Item(folder.paths(first, second), pair, guess)

    def _solve(self, estimator: Estimator, item: _Item) -> _Item:
        pair, given = item.pair, self._given
        # A guess that is unknown everywhere, as at a cut, is none.
        if item.guess and known(guess := read_field(item.guess)).any():
            if guess.shape[:2] != pair.first.shape[:2]:
                sizes = f"{size_of(guess)}, and the frames {size_of(pair.first)}"
                raise InputError(f"{item.guess}: the starting guess is {sizes}")
            given = {**given, "init": guess}
        try:
            return item._replace(pair=pair.solved(estimator, self.both, **given))
        except NoMatchError as error:
            # Without the frames' names, which say where the footage lay.
            return item._replace(pair=item.pair.unmatched(str(error.__cause__ or error)))

    def _encode(self, item: _Item) -> Files:
        reason = item.pair.estimate.report.get("unmatched")
        marker = self.folder / UNMATCHED / f"{item.paths['result'].stem}.txt"
        return {
            marker: [f"{printable(reason)}\n".encode()] if reason else [],
            **{path: item.pair.encoded(role, path) for role, path in item.paths.items()},
        }


def guess_for(guesses: FieldIndex, frame: str) -> Path:
    """The file in a folder of guesses for the pair that starts at the frame of this name."""
    return guesses.match({frame: [frame]}, "starting guess")[frame]
