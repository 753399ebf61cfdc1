"""flowkit's weights files, and strict loading of tensors into a network.

A file is safetensors. Its metadata entry `flowkit` is a JSON object with the format's `version`,
the `architecture`, the `inference` settings, and free-form `notes` that loading never acts on.
One entry with sorted keys makes equal weights give equal bytes.
"""

import json
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from flowkit.core.errors import InputError, RunError
from flowkit.core.types import PathLike
from flowkit.io.files import write_atomically
from flowkit.nets.architectures import build
from flowkit.nets.model import FlowModel
from flowkit.nets.settings import Architecture, Inference

FORMAT_VERSION = 1
METADATA_KEY = "flowkit"
RUN_WEIGHTS = "weights.safetensors"
"""The file that stands for a run folder."""


def save_weights(
    path: PathLike,
    model: FlowModel,
    inference: Inference,
    *,
    notes: Mapping[str, Any] | None = None,
    dtype: torch.dtype = torch.float32,
) -> None:
    """Write a network whole or not at all. `torch.float16` halves the file."""
    state = {
        key: value.to("cpu", dtype if value.is_floating_point() else None).contiguous()
        for key, value in model.state_dict().items()
    }
    if broken := _non_finite(state):
        raise RunError(f"{path}: not written, because {_listed(broken)} would not be finite")
    header = {
        "version": FORMAT_VERSION,
        "architecture": asdict(model.architecture),
        "inference": asdict(inference),
        "notes": dict(notes or {}),
    }
    metadata = {METADATA_KEY: json.dumps(header, sort_keys=True, allow_nan=False)}
    write_atomically(path, safetensors.torch.save(state, metadata))


def parse_header(text: str) -> tuple[Architecture, Inference, dict[str, Any]]:
    """Read the metadata entry. A setting that this release cannot honour is an error."""
    try:
        header = json.loads(text)
        if header["version"] not in range(1, FORMAT_VERSION + 1):
            raise InputError(
                f"its format version is {header['version']!r}, and this flowkit reads up to "
                f"{FORMAT_VERSION}; upgrade flowkit"
            )
        architecture = Architecture(**header["architecture"])
        return architecture, Inference(**header["inference"]), dict(header.get("notes", {}))
    except (KeyError, TypeError, json.JSONDecodeError) as error:
        raise InputError(f"its metadata is damaged, or from a newer flowkit ({error})") from error


def restore(architecture: Architecture, state: Mapping[str, Tensor]) -> FlowModel:
    """A network in evaluation mode, every one of whose weights comes from `state`."""
    with torch.random.fork_rng(devices=[]):  # Loading must not disturb a caller's seed.
        model = build(architecture)
    wanted = model.state_dict()
    shared = wanted.keys() & state.keys()
    faults = {
        "missing": list(wanted.keys() - shared),
        "unexpected": list(state.keys() - shared),
        "wrong shape or type": [key for key in shared if _form(state[key]) != _form(wanted[key])],
    }
    if found := [f"{fault}: {_listed(keys)}" for fault, keys in faults.items() if keys]:
        raise InputError(f"its tensors do not fit {architecture.name} ({'; '.join(found)})")
    model.load_state_dict(state)
    if broken := _non_finite(model.state_dict()):
        raise InputError(f"it has non-finite weights (NaN or infinity) in {_listed(broken)}")
    return model.eval()


def _form(tensor: Tensor) -> tuple[object, ...]:
    return tensor.shape, tensor.is_floating_point(), tensor.layout, tensor.is_meta


def _non_finite(state: Mapping[str, Tensor]) -> list[str]:
    return [key for key, value in state.items() if not value.isfinite().all()]


def _listed(keys: list[str]) -> str:
    more = f" and {len(keys) - 3} more" if len(keys) > 3 else ""
    return ", ".join(sorted(keys)[:3]) + more
