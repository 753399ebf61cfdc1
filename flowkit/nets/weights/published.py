"""Recognising other projects' checkpoints from their keys, and renaming them to ours."""

import re
from collections.abc import Mapping

import torch
from torch import Tensor

from flowkit.core.errors import InputError
from flowkit.nets.settings import Architecture, Inference, Norm

_FROM_TORCHVISION = (
    (r"^feature_encoder\.", "fnet."),
    (r"^context_encoder\.", "cnet."),
    (r"^(.net)\.conv\.", r"\1.conv2."),
    (r"\.convnormrelu\.", ".convnormrelu1."),
    (r"\.convnormrelu(\d)\.0\.", r".conv\1."),
    (r"\.convnormrelu(\d)\.1\.", r".norm\1."),
    (r"\.motion_encoder\.conv(?:(c)orr|(f)low)?(\d?)\.0\.", r".encoder.conv\1\2\3."),
    (r"\.recurrent_block\.convgru(\d)\.conv([zrq])\.", r".gru.conv\2\1."),
    (r"^mask_predictor\.convrelu\.0\.", "update_block.mask.0."),
    (r"^mask_predictor\.conv\.", "update_block.mask.2."),
)
_UNUSED_POSITIONS = {
    f"att.pos_emb.{name}" for name in ("rel_ind", "rel_height.weight", "rel_width.weight")
}
_BRIGHTFLOW_MATCHES = 32
"""BrightFlow's code sets this for SCV, where SCV's authors trained with 8."""


def convert(stored: Mapping[str, Tensor]) -> tuple[dict[str, Tensor], Architecture, Inference, str]:
    """A published state dictionary in our names, how to build and run it, and whose it is."""
    state = _renamed(stored, (r"^module\.", ""))
    layout = "princeton"
    if any(key.startswith("model.") for key in state):
        layout = "brightflow"
        kept = {k: v for k, v in state.items() if not k.startswith(("corrector.", "loss."))}
        state = _renamed(kept, (r"^model\.", ""))
    elif any(key.startswith("feature_encoder.") for key in state):
        layout = "torchvision"
        state = _renamed(state, *_FROM_TORCHVISION)
        if "update_block.gru.convz2.weight" not in state:
            state = _renamed(state, (r"\.gru\.conv([zrq])1\.", r".gru.conv\1."))
    if "fnet.conv1.weight" not in state:
        raise InputError("its keys are not those of a RAFT, GMA, SCV or BrightFlow network")
    architecture = _architecture(state, layout)
    if architecture.name == "gma":
        state = {key: value for key, value in state.items() if key not in _UNUSED_POSITIONS}
    # The third norm of a bottleneck block is its own; its shortcut's alias is the fourth.
    alias = 4 if architecture.name == "raft-small" else 3
    state = _renamed(state, (rf"\.norm{alias}\.", ".downsample.1."))
    return state, architecture, Inference(iters=architecture.usual_iters), layout


def _architecture(state: Mapping[str, Tensor], layout: str) -> Architecture:
    has_batch_norm = any(key.startswith("cnet.norm1.") for key in state)
    if "fnet.layer1.0.conv3.weight" in state:
        return Architecture("raft-small", "batch" if has_batch_norm else "none")
    norm: Norm = "batch" if has_batch_norm else "instance"
    if "fnet.layer1.0.downsample.0.weight" in state:
        mask = state.get("update_block.mask.2.weight")
        stride = 4 if mask is not None and mask.shape[:1] == (9 * 4**2,) else 8
        return Architecture(
            "scv", norm, stride, _BRIGHTFLOW_MATCHES if layout == "brightflow" else 8
        )
    return Architecture("gma" if "att.to_qk.weight" in state else "raft", norm)


def _renamed(state: Mapping[str, Tensor], *rules: tuple[str, str]) -> dict[str, Tensor]:
    """Apply each rule to each key. Two entries may become one only if they are equal."""
    result: dict[str, Tensor] = {}
    for key, value in state.items():
        for pattern, replacement in rules:
            key = re.sub(pattern, replacement, key)
        if key in result and not torch.equal(result[key], value):
            raise InputError(f"it has two different values for {key}")
        result[key] = value
    return result
