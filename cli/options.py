"""The arguments that several commands share."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from axfuse.cli.presets import Preset
from axfuse.ir.types import TensorType

SourceModel = Annotated[Path, typer.Argument(help="The float model: an .onnx or a .pt2.")]
CompiledFile = Annotated[Path, typer.Argument(help="A compiled model (.axm) or a package (.axe).")]
PresetOption = Annotated[
    Preset | None, typer.Option(help="How to prepare photos, if the model doesn't say.")
]
InputShapes = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[NAME=]SHAPE", help="Fixes a dynamic input, as in 1x3x640x640. Repeatable."
    ),
]
InputValues = Annotated[
    list[str] | None,
    typer.Option(
        metavar="NAME=VALUE", help="Pins an input to a number, a [list] or an .npy. Repeatable."
    ),
]
Precisions = Annotated[
    list[str] | None,
    typer.Option(
        metavar="[GLOB=]auto|int8|int16", help="Of the whole model, or of some nodes. Repeatable."
    ),
]
KeepOnHost = Annotated[
    list[str] | None,
    typer.Option(metavar="GLOB", help="Nodes that stay in float on the host. Repeatable."),
]
Target = Annotated[str, typer.Option(metavar="NAME", help="The back end; see axfuse devices.")]
Plugin = Annotated[
    list[str] | None,
    typer.Option(metavar="FILE.py|MODULE", help="Your own operators and passes. Repeatable."),
]
Outputs = Annotated[
    list[str] | None,
    typer.Option(metavar="TENSOR,...", help="Cut the model at these tensors. Repeatable."),
]
DumpIr = Annotated[
    Path | None, typer.Option(metavar="DIR", help="Write the graph there after each pass.")
]
Explain = Annotated[
    bool, typer.Option("--explain", help="Say which rules fired or declined, and why.")
]
Trust = Annotated[bool, typer.Option("--trust", help="Allow a file that can run code.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON in place of text.")]


def parse_shapes(
    given: Sequence[str], inputs: Mapping[str, TensorType]
) -> dict[str, tuple[int, ...]]:
    """The values of `--input-shape`, by input name."""
    shapes = {}
    for text in given:
        name, _, sizes = text.rpartition("=")
        if not re.fullmatch(r"[1-9][0-9]*([xX,][1-9][0-9]*)*", sizes):
            raise ValueError(f"--input-shape takes sizes such as 1x3x640x640, not {sizes!r}")
        name = name or (next(iter(inputs)) if len(inputs) == 1 else "")
        if name not in inputs:
            raise ValueError(
                f"--input-shape {text} must name one of the model's inputs, as in NAME={sizes}; "
                f"they are {', '.join(inputs)}"
            )
        shapes[name] = tuple(map(int, re.split("[xX,]", sizes)))
        if not inputs[name].with_shape(shapes[name]).agrees_with(inputs[name]):
            raise ValueError(
                f"--input-shape {text} contradicts the input {name!r}, which is {inputs[name]}; "
                "give every size, and export the model again to change a fixed one"
            )
    return shapes


def parse_precisions(given: Sequence[str]) -> dict[str, Any]:
    """The settings that `--precision` gives."""
    overrides = dict(text.rpartition("=")[::2] for text in given)
    return {"precision": overrides.pop("", "auto"), "precision_overrides": overrides}
