"""`axfuse eval`."""

from pathlib import Path
from typing import Annotated

import typer

from axfuse.cli.options import AsJson, CompiledFile, Plugin, PresetOption, Trust
from axfuse.cli.plugins import load_plugins
from axfuse.cli.presets import whole_pipeline
from axfuse.cli.source import Source, editing
from axfuse.cli.terminal import say, say_json, with_progress
from axfuse.runtime import op
from axfuse.runtime.datasets.dataset import Dataset
from axfuse.runtime.evaluation.api import evaluate


def evaluate_file(
    file: CompiledFile,
    images: Annotated[
        Path,
        typer.Option(
            metavar="DIR|data.yaml",
            help="Photos, or .npy or .npz inputs. For a classifier, a subfolder for each class.",
        ),
    ],
    labels: Annotated[
        Path | None,
        typer.Option(help="A COCO .json file, or a folder of YOLO .txt files if not in labels/."),
    ] = None,
    against: Annotated[
        list[Path] | None,
        typer.Option(
            metavar="MODEL",
            help="The float .onnx or .pt2, to measure agreement with. Repeatable, for a cascade.",
        ),
    ] = None,
    min_agreement: Annotated[
        float | None, typer.Option(min=0, max=100, help="Fail if any agreement is below this.")
    ] = None,
    split: Annotated[
        str | None, typer.Option(metavar="NAME", help="The data.yaml's split, if not val.")
    ] = None,
    stage: Annotated[
        str | None,
        typer.Option(metavar="NAME", help="The cascade's stage that the labels are for."),
    ] = None,
    as_json: AsJson = False,
    preset: PresetOption = None,
    trust: Trust = False,
    plugin: Plugin = None,
) -> None:
    """Measure accuracy against labels, or agreement with the float model.

    \b
    axfuse eval yolov8n.axe --images data.yaml
    axfuse eval model.axm --images inputs --against model.onnx --min-agreement 95
    """
    if min_agreement is not None and not against:
        raise ValueError("--min-agreement needs --against, the float model to agree with")
    if min_agreement is not None and not (min_agreement == 0 or min_agreement > 1):
        raise ValueError("--min-agreement is in per cent, such as 95 for 0.95")
    dataset = Dataset.open(images, split)
    if preset and dataset.holds_arrays:
        raise ValueError("arrays go straight into the model; leave out --preset")
    fusions = load_plugins(plugin).fusions
    loaded = op.load(file, trust=trust)
    floats = [
        op.load(x, trust=trust)
        if x.suffix.lower() in (".axm", ".axe")
        else Source(x, editing(plugin)).operator
        for x in against or ()
    ]
    evaluation = evaluate(
        loaded if dataset.holds_arrays else whole_pipeline(loaded, preset),
        dataset,
        labels=labels,
        against=floats,
        stage=stage,
        fusions=fusions,
        progress=lambda samples: with_progress(samples, "Evaluating", len(samples)),
    )
    if as_json:
        say_json(evaluation.to_dict())
    else:
        compared = ", ".join(x.name for x in against or ())
        say(*evaluation._lines({"model": file.name, "float": compared}))
    if min_agreement is not None:
        if (lowest := evaluation.agreement) is None:
            raise ValueError("--min-agreement fails, since no agreement could be measured")
        if not lowest >= min_agreement:
            raise ValueError(
                f"an agreement of {lowest:.2f} is below --min-agreement {min_agreement:g}"
            )
