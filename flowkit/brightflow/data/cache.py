"""Arrays that are slow to make, kept on disk: scenes, decoded video and the teacher's flow."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path

import numpy as np

import flowkit
from flowkit.io.files import atomic_path


def key_of(*parts: object) -> str:
    """A name for whatever follows from these JSON values."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:32]


def file_key(path: Path) -> str:
    """Changes when the file is edited or replaced."""
    status = path.stat()
    return key_of(str(path.resolve()), status.st_size, status.st_mtime_ns)


class Cache:
    """One `.npy` file for each key. Runs can share it, and any part of it can be deleted.

    Each release has its own folder, since its readers, solver and renderer may give other arrays.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder / flowkit.__version__

    def get(self, key: str) -> np.ndarray | None:
        """The array, mapped so that a crop reads only its own rows. None if absent or damaged."""
        try:
            return np.asarray(np.load(self.folder / f"{key}.npy", mmap_mode="r"))
        except (OSError, ValueError, EOFError):
            return None

    def put(self, key: str, array: np.ndarray) -> np.ndarray:
        with atomic_path(self.folder / f"{key}.npy") as path, path.open("wb") as stream:
            np.save(stream, array)
        return array

    def fetch(self, key: str, make: Callable[[], np.ndarray]) -> np.ndarray:
        found = self.get(key)
        return self.put(key, make()) if found is None else found
