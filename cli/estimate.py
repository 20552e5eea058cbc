"""`axfuse estimate`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from axfuse import compiler
from axfuse.cli import options
from axfuse.cli.source import Source, editing
from axfuse.cli.terminal import say, say_json


def estimate_model(
    model: Annotated[Path, typer.Argument(help="An .onnx, a .pt2 or a compiled .axm.")],
    board: Annotated[str, typer.Option(metavar="pcie|m2", help="The chip's card.")] = "pcie",
    input_shape: options.InputShapes = None,
    input_value: options.InputValues = None,
    keep_on_host: options.KeepOnHost = None,
    precision: options.Precisions = None,
    target: options.Target = "emulator",
    plugin: options.Plugin = None,
    outputs: options.Outputs = None,
    as_json: options.AsJson = False,
) -> None:
    """Estimate frames a second on the Metis chip, and say whether the model fits.

    It needs no photos and no board. Its cost model is fitted to the vendor's published figures.
    """
    if model.suffix.lower() == ".axe":
        raise ValueError(f"{model} is a whole pipeline; estimate its source model, or an .axm")
    if model.suffix.lower() == ".axm":
        settings = input_shape, input_value, keep_on_host, precision, plugin, outputs
        if any(settings) or target != "emulator":
            raise ValueError(f"{model} is compiled, so only --board applies; estimate its source")
        found = compiler.estimate(model, board=board)
    else:
        source = Source(model, editing(plugin, outputs, input_value))
        config = replace(
            source.config,
            input_shapes=source.shapes(input_shape or ()),
            keep_on_host=keep_on_host or (),
            target=target,
            **options.parse_precisions(precision or ()),
        )
        found = compiler.estimate(source.model, config, board=board)
    if as_json:
        say_json(found.as_dict())
    else:
        say(*str(found).split("\n"))
