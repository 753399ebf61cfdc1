"""Finding and opening any supported checkpoint, without running code from it."""

import hashlib
import io
import json
import pickle
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from flowkit.core.errors import InputError
from flowkit.core.types import PathLike
from flowkit.io.files import decoding, opened
from flowkit.nets.model import FlowModel
from flowkit.nets.settings import Inference
from flowkit.nets.weights import hub, published
from flowkit.nets.weights.files import METADATA_KEY, RUN_WEIGHTS, parse_header, restore

BUNDLED_WEIGHTS = Path(__file__).parents[1] / "bundled.safetensors"
MAX_BYTES = 1 << 30
"""Fifty times RAFT's weights. A larger file is refused before it is read."""
_CHOICES = f"a weights file, a run folder, or one of the names {', '.join(hub.NAMED_WEIGHTS)}"
_TORCH_SIGNATURES = (b"PK\x03\x04", b"\x80")
_WRAPPERS = ("state_dict", "model", "model_state_dict")


@dataclass(frozen=True, eq=False)
class Checkpoint:
    model: FlowModel
    """On the CPU, in evaluation mode."""
    inference: Inference
    path: Path
    sha256: str
    layout: str
    """Whose key names the file uses: flowkit, princeton, brightflow or torchvision."""
    notes: Mapping[str, Any]


def load_checkpoint(
    source: PathLike | None, notify: Callable[[str], None] | None = None
) -> Checkpoint:
    """Load a weights file, a run folder, named weights, or the bundled ones for None.

    `notify` hears of a download.
    """
    path = _located(source, notify)
    with opened(path) as stream:
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"it is over the limit of {MAX_BYTES >> 30} GiB for a checkpoint")
        # One read, so that the hash is the weights' even while training replaces the file.
        content = stream.read()
        state, metadata = _decoded(content)
        if METADATA_KEY in metadata:
            architecture, inference, notes = parse_header(metadata[METADATA_KEY])
            layout = "flowkit"
        else:
            state, architecture, inference, layout = published.convert(state)
            notes = {}
        model = restore(architecture, state)
    return Checkpoint(model, inference, path, hashlib.sha256(content).hexdigest(), layout, notes)


def _located(source: PathLike | None, notify: Callable[[str], None] | None) -> Path:
    if source is None:
        return BUNDLED_WEIGHTS
    path = Path(source)
    if (path / RUN_WEIGHTS).exists():
        return path / RUN_WEIGHTS
    if source in hub.NAMED_WEIGHTS and not path.is_file():
        return hub.fetch(str(source), notify)
    if path.is_dir():
        raise InputError(f"{source}: it has no {RUN_WEIGHTS}, so it is not a run folder")
    if not path.exists():
        raise InputError(f"{source}: no such checkpoint; give {_CHOICES}")
    return path


def _decoded(content: bytes) -> tuple[dict[str, Tensor], dict[str, str]]:
    """A file's tensors and metadata. The format is recognised from the content."""
    with decoding("checkpoint"):
        if content[8:10] == b'{"':
            state = safetensors.torch.load(content)
            header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
            return state, header.get("__metadata__") or {}
        if not content.startswith(_TORCH_SIGNATURES):
            raise InputError("not a checkpoint: neither safetensors nor a file from torch.save")
        return _unpickled(content), {}


def _unpickled(content: bytes) -> dict[str, Tensor]:
    try:
        with warnings.catch_warnings(action="ignore"):
            stored = torch.load(io.BytesIO(content), map_location="cpu", weights_only=True)
    except pickle.UnpicklingError:
        # torch's own message goes on to suggest loading it unsafely.
        raise InputError(
            "it is damaged, or holds Python objects besides tensors, which are never loaded; "
            "save only the network's state_dict()"
        ) from None
    if isinstance(stored, dict):
        stored = next((stored[key] for key in _WRAPPERS if key in stored), stored)
    if not isinstance(stored, dict) or not all(
        isinstance(key, str) and isinstance(value, Tensor) for key, value in stored.items()
    ):
        raise InputError("it does not hold a network's state dictionary")
    return stored
