"""`flowkit export`."""

import re
from pathlib import Path
from typing import Annotated

import typer

from flowkit.core.errors import InputError
from flowkit.core.text import counted
from flowkit.io.files import check_outputs, check_suffix
from flowkit.io.outputs import check_replaceable
from flowkit_cli import methods
from flowkit_cli.options import Json, Threads, option
from flowkit_cli.terminal import ProgressBar, print_json, print_lines, say

Checkpoint = Annotated[
    str | None,
    typer.Argument(
        metavar="[CHECKPOINT]",
        help="Weights, a run folder, raft-large or raft-small. Default: the bundled model.",
    ),
]
Size = Annotated[str, option("--size", "WxH", "The images' width and height, such as 640x480.")]
Output = Annotated[Path, option("--output -o", "FILE.onnx", "Where to write the model.")]
Guided = Annotated[
    bool,
    option("--guided", None, "Add the input start, which it improves: u, v and a confidence."),
]


def command(
    size: Size,
    output: Output,
    checkpoint: Checkpoint = None,
    guided: Guided = False,
    iters: methods.Iters = None,
    overwrite: Annotated[
        bool, option("--overwrite", None, "Replace a file that flowkit did not write.")
    ] = False,
    threads: Threads = None,
    as_json: Json = False,
) -> None:
    """Write a network as an ONNX model. The solver is not in it."""
    if not (sides := re.fullmatch(r"([0-9]{1,6})[x×X]([0-9]{1,6})", size)):
        raise InputError(f"--size needs a width and a height, such as 640x480, not {size!r}")
    width, height = map(int, sides.groups())
    check_suffix(output, (".onnx",), "an exported model")

    from flowkit.nets.devices import using_threads
    from flowkit.nets.export import OPSET, export_onnx
    from flowkit.nets.model import FlowModule
    from flowkit.nets.weights.checkpoints import load_checkpoint

    loaded = load_checkpoint(checkpoint, say)
    check_outputs([output], [loaded.path])
    check_replaceable([output], overwrite=overwrite)
    module = FlowModule(loaded.model, loaded.inference.iters if iters is None else iters)
    with using_threads(threads), ProgressBar() as progress:
        difference = export_onnx(module, output, width, height, guided=guided, progress=progress)
    name = loaded.model.architecture.name
    if as_json:
        print_json(
            {
                "schema": "flowkit.export/1",
                "output": str(output),
                "architecture": name,
                "sha256": loaded.sha256,
                "iters": module.iters,
                "width": width,
                "height": height,
                "opset": OPSET,
                "inputs": ["first", "second", "start"][: 2 + guided],
                "includes_solver": False,
                "largest_difference": difference,
            }
        )
        return
    print_lines(
        f"Wrote {output}: {name} with {counted(module.iters, 'iteration')}, for {width}×{height} "
        f"images. onnxruntime agrees with torch to {difference:.0e} px.",
        "It holds the network alone: the solver, which starts or refines the flow in "
        "`flowkit infer`, is not in it." + " Give any method's flow as its start." * guided,
    )
