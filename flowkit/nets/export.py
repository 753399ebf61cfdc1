"""Writing a network as an ONNX model, checked against onnxruntime."""

import logging
import warnings
from contextlib import ExitStack
from importlib.util import find_spec

import numpy as np
import torch
from torch.fx import config as fx_config

from flowkit.core.errors import InputError, RunError
from flowkit.core.limits import MIN_SIDE
from flowkit.core.types import PathLike, Progress, silent
from flowkit.datasets.synthetic import SceneSettings, flow_scene
from flowkit.io.files import write_atomically
from flowkit.nets.model import FlowModule

TOLERANCE = 1e-3
"""In pixels, between onnxruntime's flow and torch's."""
OPSET = 18
"""The oldest that torch's exporter writes without converting."""
MAX_PIXELS = 1920 * 1088
"""A graph holds RAFT's whole correlation volume, which takes 5.7 GB at this size."""
_PACKAGES = ("onnx", "onnxscript", "onnxruntime")
_NO_TRACES = "do_not_emit_stack_traces"
"""They are slow to record, and are dropped anyway. Torch 2.11 ignores this switch."""


def export_onnx(
    module: FlowModule,
    path: PathLike,
    width: int,
    height: int,
    *,
    guided: bool = False,
    progress: Progress = silent,
) -> float:
    """Write a module on the CPU as a model for one pair of this size, if it passes the check.

    With `guided`, it has the module's `start` as a third input.
    Returns the largest difference from torch, in pixels, on a generated scene.
    """
    if missing := [name for name in _PACKAGES if not find_spec(name)]:
        raise InputError(f"exporting needs further packages: pip install {' '.join(missing)}")
    if min(width, height) < MIN_SIDE or width * height > MAX_PIXELS:
        raise InputError(
            f"an exported model needs {MIN_SIDE} pixels a side, and at most {MAX_PIXELS:,} in "
            f"all, not {width}×{height}"
        )
    architecture = module.model.architecture
    if not architecture.family.exportable:
        raise InputError(f"{architecture.name} cannot be exported: it makes discrete choices")
    scene = flow_scene(0, SceneSettings(width=width, height=height, motion=4, objects=1))
    frames = {
        name: np.ascontiguousarray(image.transpose(2, 0, 1)[None] / np.float32(255))
        for name, image in (("first", scene.first), ("second", scene.second))
    }
    if guided:
        start = np.dstack([np.rint(scene.flow), np.where(scene.occluded, 0.1, 0.9)])
        frames["start"] = np.ascontiguousarray(start.transpose(2, 0, 1)[None], np.float32)
    tensors = tuple(map(torch.from_numpy, frames.values()))
    total = done = 0

    def passed(*_: object) -> None:
        nonlocal done
        done += 1
        if total:
            progress("Tracing", done, total)

    with torch.no_grad(), ExitStack() as hooks:
        for part in module.modules():
            hooks.enter_context(part.register_forward_hook(passed))
        expected = module.eval()(*tensors).numpy()
        total, done = done, 0
        model = _traced(module, tensors, list(frames), progress)

    import onnxruntime  # type: ignore[import-untyped]

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 3
    session = onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])
    difference = float(np.abs(session.run(["flow"], frames)[0] - expected).max())
    if not difference <= TOLERANCE:
        raise RunError(
            f"{path}: not written: onnxruntime's flow is {difference:.2g} px from torch's"
        )
    write_atomically(path, model)
    return difference


def _traced(
    module: FlowModule, tensors: tuple[torch.Tensor, ...], names: list[str], progress: Progress
) -> bytes:
    """The exporter's remarks are about its own workings, so they are kept from the user."""
    with ExitStack() as stack, warnings.catch_warnings(action="ignore"):
        stack.callback(logging.disable, logging.root.manager.disable)
        logging.disable(logging.WARNING)
        stack.callback(setattr, fx_config, _NO_TRACES, getattr(fx_config, _NO_TRACES, False))
        setattr(fx_config, _NO_TRACES, True)
        graph = torch.export.export(module, tensors)
        progress("Converting to ONNX, which takes longer than tracing", 0, 1)
        program = torch.onnx.export(
            graph,
            input_names=names,
            output_names=["flow"],
            opset_version=OPSET,
            verbose=False,
            optimize=False,  # It is slow, and runtimes fold constants anyway.
        )
    assert program is not None
    for node in program.model.graph:
        node.metadata_props.clear()  # They may hold this machine's paths.
    return program.model_proto.SerializeToString()
