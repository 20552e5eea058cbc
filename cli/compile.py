"""`axfuse compile`."""

from pathlib import Path
from typing import Annotated

import typer

from axfuse import compiler
from axfuse.cli.presets import PRESET_KEY, Preset, choose_preset, input_size, preprocessing
from axfuse.ir.onnx.files import load_onnx
from axfuse.ir.onnx.reader import inputs_of


def compile_model(
    model: Annotated[Path, typer.Argument(help="The float ONNX model.")],
    images: Annotated[Path, typer.Option(help="A folder of typical photos, for calibration.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="The .axm file to write.")],
    preset: Annotated[
        Preset | None, typer.Option(help="How to prepare images, if the metadata doesn't say.")
    ] = None,
) -> None:
    """Compile an ONNX model to int8 for the accelerator."""
    if output.suffix.lower() != ".axm":
        raise ValueError(f"the output must end in .axm, but it is {output}")
    source = load_onnx(model)
    metadata = {entry.key: entry.value for entry in source.metadata_props}
    preset = choose_preset(preset, metadata)
    inputs = dict(inputs_of(source))
    prepare = preprocessing(preset, *input_size(list(inputs.values()), metadata))
    config = compiler.CompilerConfig(model_metadata={PRESET_KEY: preset.value})
    compiler.build(model, output, calibration=images, preprocess=prepare.optimized(), config=config)
    print(f"wrote {output}, calibrated with the {preset} preset")
