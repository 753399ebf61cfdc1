"""Opening inputs with clear errors, and writing outputs whole or not at all."""

import errno
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from flowkit.core.errors import InputError, RunError, naming
from flowkit.core.types import PathLike
from flowkit.io.marks import SEALS, seal

_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG, errno.EIO)


@contextmanager
def opened(path: PathLike) -> Iterator[BinaryIO]:
    """Open a file for reading. Any `InputError` raised inside gets the file's name."""
    with naming(path):
        try:
            with Path(path).open("rb") as stream:
                if not stream.peek(1):
                    raise InputError("the file is empty")
                yield stream
        except OSError as error:
            raise InputError(f"cannot be read: {error.strerror or error}") from error


@contextmanager
def decoding(kind: str) -> Iterator[None]:
    """Report a decoder's failure as bad input; codecs raise many types for a damaged file."""
    try:
        yield
    except (InputError, MemoryError):
        raise
    except Exception as error:
        raise InputError(f"truncated or corrupt {kind} ({error})") from error


@contextmanager
def atomic_path(path: PathLike, *, sealed: bool = True) -> Iterator[Path]:
    """Yield a hidden temporary path that replaces `path` once the block has succeeded.

    A later command may replace a `sealed` file. What a caller saves of their own is not sealed.
    """
    target = Path(os.path.realpath(path))
    temporary = target.with_name(f".flowkit-{os.urandom(6).hex()}.part")
    try:
        with _writing(path):
            _check_replaceable(path)
            target.parent.mkdir(parents=True, exist_ok=True)
            yield temporary
            _finish(temporary, sealed)
            temporary.replace(target)
    finally:
        with suppress(OSError):
            temporary.unlink()


@contextmanager
def atomic_folder(path: Path, replaced: Iterable[Path]) -> Iterator[Path]:
    """Yield a hidden folder. Once the block has succeeded, its files take the place of `replaced`.

    The old files all go before the first new one comes, so that two runs never mix.
    """
    target = Path(os.path.realpath(path))
    hidden = (target if target.is_dir() else target.parent) / f".flowkit-{os.urandom(6).hex()}.part"

    def commit() -> None:
        for one in old:
            one.unlink(missing_ok=True)
        old.clear()
        for one in hidden.iterdir():
            if one.name == SEALS:
                with (target / SEALS).open("ab") as stream:
                    stream.write(one.read_bytes())
            else:
                one.replace(target / one.name)

    with _writing(path):
        try:
            hidden.mkdir(parents=True)
            yield hidden
            for file in list(hidden.iterdir()):
                _finish(file, sealed=True)
            if not target.exists():
                hidden.rename(target)
                return
            old = list(replaced)
            try:
                commit()
            except KeyboardInterrupt:
                commit()
                raise
        finally:
            shutil.rmtree(hidden, ignore_errors=True)


@contextmanager
def _writing(path: PathLike) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        kind = RunError if error.errno in _DISK_FAULTS else InputError
        raise kind(f"{path}: cannot be written: {error.strerror or error}") from error


def _finish(path: Path, sealed: bool) -> None:
    with path.open("rb+") as stream:
        os.fsync(stream.fileno())
    if sealed:
        seal(path)


def write_atomically(path: PathLike, *parts: bytes | memoryview, sealed: bool = True) -> None:
    with atomic_path(path, sealed=False) as temporary, temporary.open("wb") as stream:
        stream.writelines(parts)
        if sealed:
            seal(temporary, parts)


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path]) -> None:
    """Before any work, refuse outputs that would replace an input or each other, or must fail."""
    protected = {identity(path): path for path in inputs}
    taken = set()
    for path in outputs:
        file = identity(path)
        if file in protected:
            raise InputError(f"{path}: writing it would replace the input {protected[file]}")
        if file in taken:
            raise InputError(f"{path}: two outputs have this name")
        taken.add(file)
        try:
            _check_replaceable(path)
            folder = next(up for up in Path(os.path.realpath(path)).parents if up.exists())
        except OSError as error:
            raise InputError(f"{path}: cannot be written: {error.strerror}") from error
        if not folder.is_dir() or not os.access(folder, os.W_OK | os.X_OK):
            raise InputError(f"{path}: cannot be written: {folder} is not a writable folder")


def check_suffix(path: Path, suffixes: Iterable[str], kind: str) -> None:
    if path.suffix.lower() not in suffixes:
        raise InputError(f"{path}: {kind} needs one of the extensions {', '.join(suffixes)}")


def identity(path: Path) -> tuple[int, int] | str:
    """The same for every spelling of a file: links, `..`, or another case where case is ignored."""
    real = os.path.realpath(path)
    try:
        status = Path(real).stat()
    except OSError:
        return real
    return status.st_dev, status.st_ino


def _check_replaceable(path: PathLike) -> None:
    if Path(path).exists() and not Path(path).is_file():
        kind = "a folder" if Path(path).is_dir() else "a device or pipe"
        raise InputError(f"{path}: cannot be written: it is {kind}")
