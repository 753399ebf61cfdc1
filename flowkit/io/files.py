"""Opening inputs with clear errors, and writing outputs whole or not at all."""

import errno
import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from flowkit.errors import InputError, RunError, naming
from flowkit.types import PathLike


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
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a hidden temporary path that replaces `path` once the block has succeeded."""
    target = Path(path).resolve()
    temporary = target.with_name(f".flowkit-{secrets.token_hex(6)}{target.suffix}")
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        with temporary.open("rb+") as stream:
            os.fsync(stream.fileno())
        temporary.replace(target)
    except OSError as error:
        kind = RunError if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EIO) else InputError
        raise kind(f"{path}: cannot be written: {error.strerror or error}") from error
    finally:
        with suppress(OSError):
            temporary.unlink()


def write_atomically(path: PathLike, content: bytes) -> None:
    with atomic_path(path) as temporary:
        temporary.write_bytes(content)
