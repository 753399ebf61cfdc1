"""A run's folder: what was asked for, and the state to resume from.

`run.json` is a `flowkit.run/2` document. `checkpoint.safetensors` holds both networks and the
moments, under `model.`, `corrector.`, `adam.` and `muon.`; its metadata is a `ResumePoint` and a
version.
"""

import json
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import filelock
import safetensors.torch
from torch import Tensor

import flowkit
from flowkit.core.errors import InputError, naming, setting
from flowkit.io.documents import read_document, write_document
from flowkit.io.files import check_outputs, decoding, write_atomically
from flowkit.io.marks import SEALS
from flowkit.nets.weights.files import RUN_WEIGHTS

SCHEMA = "flowkit.run/2"
CHECKPOINT_VERSION = 1
_METADATA_KEY = "flowkit.checkpoint"
_LOCK = ".lock"
_UNFINISHED = ".flowkit-*"


@dataclass(frozen=True)
class ResumePoint:
    """Where a run stood when a checkpoint was written."""

    step: int = 0
    log_bytes: int = 0


def migrated(description: dict[str, Any], say: Callable[[str], None]) -> dict[str, Any]:
    """A stored run's description, as this version has it. Version 1 had `loss.scales`."""
    with decoding("run description"):
        if (scales := description["recipe"]["loss"].pop("scales", [1])) != [1]:
            say(f"loss.scales = {scales} is no longer a setting: the census goes on at full size.")
    return description | {"older_pairing": description.get("flowkit") != flowkit.__version__}


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.description = path / "run.json"
        self.checkpoint = path / "checkpoint.safetensors"
        self.weights = path / RUN_WEIGHTS
        self.start = path / "start.safetensors"
        self.cache = path / "cache"

    def stored(self, resume: bool) -> dict[str, Any] | None:
        """The run to continue, or None if the folder is free for a new one."""
        check_outputs([self.description], [])
        if self.description.exists():
            if not resume:
                raise InputError(
                    f"{self.path}: it already holds a run; continue it with {setting('resume')}, "
                    f"or choose another {setting('out')}"
                )
            return read_document(self.description, SCHEMA)
        # A start that failed early leaves only these behind.
        ours = {self.cache, self.path / _LOCK, self.path / SEALS, *self.path.glob(_UNFINISHED)}
        if set(self.path.glob("*")) - ours:
            raise InputError(
                f"{self.path}: it holds other files, not a run; choose another {setting('out')}"
            )
        return None

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other runs out. The system drops the lock if this process is killed."""
        made = [path for path in (self.path, *self.path.parents) if not path.exists()]
        had_cache = self.cache.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = filelock.FileLock(self.path / _LOCK, timeout=0).acquire()
        except filelock.Timeout:
            raise InputError(f"{self.path}: another process is training in it") from None
        try:
            with held:
                for leftover in self.path.glob(_UNFINISHED):
                    leftover.unlink()
                yield
        except InputError:  # A start that is only interrupted keeps its labels.
            if not (had_cache or self.description.exists()):
                shutil.rmtree(self.cache, ignore_errors=True)
            raise
        finally:
            if set(self.path.glob("*")) <= {self.path / _LOCK}:  # Nothing came of it.
                (self.path / _LOCK).unlink(missing_ok=True)
                with suppress(OSError):
                    for path in made:
                        path.rmdir()

    def describe(self, description: Mapping[str, Any]) -> None:
        write_document(
            self.description, {"schema": SCHEMA, "flowkit": flowkit.__version__, **description}
        )

    def save(self, state: dict[str, Tensor], resume_point: ResumePoint) -> None:
        metadata = {
            _METADATA_KEY: json.dumps({"version": CHECKPOINT_VERSION, **asdict(resume_point)})
        }
        write_atomically(self.checkpoint, safetensors.torch.save(state, metadata))

    def load(self) -> tuple[dict[str, Tensor], ResumePoint]:
        with (
            naming(self.checkpoint),
            decoding("checkpoint"),
            safetensors.safe_open(self.checkpoint, "pt") as stored,
        ):
            header = json.loads(stored.metadata()[_METADATA_KEY])
            if (version := header.pop("version")) > CHECKPOINT_VERSION:
                raise InputError(f"its format version, {version}, needs a newer flowkit")
            names = stored.keys()
            return {name: stored.get_tensor(name) for name in names}, ResumePoint(**header)
