"""A sequence's output folder: what it holds already, and what this run may write there."""

import shutil
from collections.abc import Callable
from pathlib import Path

from flowkit.core.errors import InputError, RunError, setting
from flowkit.core.text import counted
from flowkit.io.clips import Clip
from flowkit.io.documents import write_document
from flowkit.io.files import check_outputs, write_atomically
from flowkit.io.frames import Frame
from flowkit.records import RECORD, Record, read_record
from flowkit.results.outputs import BACKWARD, Content

Files = dict[Path, Content]
"""In the order of writing. No content stands for a file that must not exist."""


def write_files(files: Files) -> None:
    for path, content in files.items():
        if content:
            write_atomically(path, *content)
        elif path.is_file():
            path.unlink()


class SequenceFolder:
    """The output folder, which never mixes the results of two runs, or results and other files."""

    def __init__(
        self, path: Path, record: Record, clip: Clip, resume: bool, overwrite: bool, shards: int
    ) -> None:
        self._path, self._record, self._resume = path, record, resume
        self._suffixes = record.suffixes()
        self.settings = record.settings
        check_outputs([path / RECORD], [])
        # Listed before the record is looked for, because other shards write that first.
        self._present = record.existing(path)
        check_outputs(self._present, clip.files)
        sources = [frames.source.resolve() for frames in clip.sources]
        if record.settings["format"] == ".png" and path.resolve() in sources:
            raise InputError(f"{path}: PNG results would be taken for frames; use another folder")
        self._earlier = self._earlier_record(overwrite)
        mixed = self._earlier is not None and bool(self._earlier.earlier_results(path))
        self._afresh = overwrite or (mixed and not resume and shards == 1)
        self._clip = clip
        if overwrite and self._earlier:
            frames = {file.resolve() for file in clip.files}
            theirs = [file for file in self._earlier.existing(path) if file.resolve() not in frames]
            self._present = list({*self._present, *theirs})
        self._edited = set() if self._afresh else self._edited_since(self._earlier)

    def paths(self, first: Frame, second: Frame) -> dict[str, Path]:
        """Each file is named after the frame on whose grid it lies."""
        return {
            role: self._record.folder_of(role, self._path)
            / ((second if role.startswith(BACKWARD) else first).name + suffix)
            for role, suffix in self._suffixes.items()
        }

    def has_finished(self, first: Frame, second: Frame) -> bool:
        """Files appear whole, so existing is enough, unless a frame has been edited since."""
        paths = self.paths(first, second).values()
        return self._resume and first.name not in self._edited and all(map(Path.exists, paths))

    def claim(self, files: Files, pairs: int | None, notify: Callable[[str], None]) -> None:
        """Make the folder this run's, if its disk can hold `pairs` more like these `files`."""
        if pairs:
            size = sum(memoryview(part).nbytes for content in files.values() for part in content)
            self._check_space(size, pairs, notify)
        # Old results go first, or a kill here would let them pass for this run's on resuming.
        earlier = None if self._afresh else self.check_record()  # Another shard may have been here.
        edited = [self._result(name) for name in self._edited_since(earlier)]
        for path in self._present if self._afresh else edited:
            path.unlink(missing_ok=True)
        if earlier is None or edited or not earlier.is_current:
            kept = earlier.earlier_results(self._path) if earlier else {}
            write_document(self._path / RECORD, {**self._record.document, "earlier_results": kept})
        self.check_record()

    def check_record(self) -> Record | None:
        earlier = read_record(self._path)
        if earlier and (changes := self._record.differences(earlier)):
            raise InputError(
                f"{self._path}: it holds a run with other settings or input: {'; '.join(changes)}. "
                f"Use another folder, or start afresh with {setting('overwrite')}"
            )
        return earlier

    def _result(self, name: str) -> Path:
        return self._path / (name + self._suffixes["result"])

    def _edited_since(self, earlier: Record | None) -> set[str]:
        """The pairs that have a frame which has changed."""
        if earlier is None:
            return set()
        if "files" in earlier.document:
            return self._record.edited(earlier)
        # The first version of the record has no hashes, so go by the files' dates.
        files = self._clip.files
        dates = [file.stat().st_mtime_ns for file in files]
        changed = {file.stem: max(dates[at : at + 2]) for at, file in enumerate(files)}
        return {
            name
            for name in earlier.earlier_results(self._path)
            if self._clip.frames.could_have(name)
            and self._result(name).stat().st_mtime_ns < changed.get(name, dates[0])
        }

    def _earlier_record(self, overwrite: bool) -> Record | None:
        if overwrite:
            try:
                return read_record(self._path)
            except InputError:  # A damaged record is no reason to keep the folder.
                return None
        if (earlier := self.check_record()) is None and self._present:
            raise InputError(
                f"{self._present[0]}: it exists, and {self._path} has no record of the run that "
                f"made it{', so there is nothing to resume' if self._resume else ''}. Use another "
                f"folder, or start afresh with {setting('overwrite')}"
            )
        return earlier

    def _check_space(self, pair_bytes: int, pairs: int, notify: Callable[[str], None]) -> None:
        disk = next(up for up in (self._path / RECORD).resolve().parents if up.exists())
        needed, free = pair_bytes * pairs, shutil.disk_usage(disk).free
        amount = f"about {_amount(needed)} for {counted(pairs, 'pair')}"
        replaced = 0 if self._resume else sum(path.stat().st_size for path in self._present)
        # Later pairs may compress better than the first.
        least = needed / 2 if self._suffixes["result"] == ".png" else needed
        if least > free + replaced:
            raise RunError(
                f"{self._path}: the run would write {amount}, and the disk has {_amount(free)} "
                f"free. {setting('scale')}, {setting('every')}, {setting('end')} or the PNG format "
                "would write less"
            )
        notify(f"Writing {amount} to {self._path}")


def _amount(size: float) -> str:
    power = min(max((len(f"{size:.0f}") - 1) // 3, 1), 4)
    return f"{size / 1000**power:,.1f} {' kMGT'[power]}B"
