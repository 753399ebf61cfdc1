"""Versioned JSON files. Each names its format under `schema`, as `flowkit.KIND/VERSION`."""

import json
from collections.abc import Mapping
from typing import Any

from flowkit.core.errors import InputError
from flowkit.core.types import PathLike
from flowkit.io.files import decoding, opened, write_atomically

_LARGEST = 256 * 2**20
"""Bytes. Parsing takes several times as much memory."""


def write_document(path: PathLike, document: Mapping[str, Any]) -> None:
    write_atomically(path, (json.dumps(document, indent=2, allow_nan=False) + "\n").encode())


def read_document(path: PathLike, schema: str) -> dict[str, Any]:
    """Read a file of `schema`'s kind, written in that version or an earlier one."""
    kind, newest = schema.split("/")
    with opened(path) as stream, decoding("JSON"):
        content = stream.read(_LARGEST + 1)
        if len(content) > _LARGEST:
            raise InputError(f"it is over the limit of {_LARGEST >> 20} MiB")
        document = json.loads(content)
        found = document.get("schema") if isinstance(document, dict) else None
        found_kind, _, version = str(found).partition("/")
        if found_kind != kind or not version.isdecimal():
            raise InputError(f"not a {kind} file: its schema is {found!r}")
        if int(version) > int(newest):
            raise InputError(f"its schema, {found}, needs a newer flowkit")
        return document
