"""`axfuse bench`."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Annotated, Any

import numpy as np
import typer

from axfuse.cli import options
from axfuse.cli.demo.scenes import draw_scene
from axfuse.cli.plugins import load_plugins
from axfuse.cli.presets import fullest_pipeline
from axfuse.cli.terminal import announce, say, say_json
from axfuse.ir.dialects.vision.image import Image
from axfuse.ir.types import Array
from axfuse.runtime import op, profile
from axfuse.runtime.image_files import read_image
from axfuse.runtime.models.base import ModelOperator
from axfuse.runtime.pipeline.base import Pipeline

_WARM_UP = 3


def bench_file(
    file: options.CompiledFile,
    image: Annotated[
        Path | None,
        typer.Option(help="A typical photo. By default, a drawn scene of 1280x720."),
    ] = None,
    runs: Annotated[int, typer.Option(min=1, help="How many runs to take the median of.")] = 30,
    preset: options.PresetOption = None,
    trust: options.Trust = False,
    as_json: options.AsJson = False,
    plugin: options.Plugin = None,
) -> None:
    """Time each step for one frame, unfused and fused.

    On the emulator, device time is this CPU's, and says nothing of a chip.
    """
    fusions = load_plugins(plugin).fusions
    pipeline = fullest_pipeline(op.load(file, trust=trust), preset)
    title, inputs = _inputs(pipeline, image)
    times: dict[str, Any] = {}
    for key, variant in (("unfused", pipeline), ("fused", pipeline.optimized(extra=fusions))):
        announce(f"Timing {runs} {key} runs")
        times[key] = measure(variant, inputs, runs)
    if as_json:
        say_json({"input": title, "runs": runs, **times})
        return
    say(f"median of {runs} runs on {title}")
    for key, measured in times.items():
        say("", *_as_lines(key, measured))
    say("", f"fused is {times['unfused']['ms'] / times['fused']['ms']:.2f} times as fast")


def measure(pipeline: Pipeline, inputs: Sequence[Any], runs: int) -> dict[str, Any]:
    """The median milliseconds of each step, and their sums."""
    for _ in range(_WARM_UP):
        pipeline(*inputs)
    profiles = []
    for _ in range(runs):
        with profile() as times:
            pipeline(*inputs)
        profiles.append(times.steps())
    steps: list[dict[str, Any]] = [
        {"step": same[0][0], "where": same[0][1], "ms": 1000 * median(x[2] for x in same)}
        for same in zip(*profiles, strict=False)
    ]
    host, device = (sum(x["ms"] for x in steps if x["where"] == y) for y in ("host", "device"))
    return {"ms": host + device, "host_ms": host, "device_ms": device, "steps": steps}


def _inputs(pipeline: Pipeline, image: Path | None) -> tuple[str, list[Array]]:
    first = next((x for x in pipeline.walk() if not isinstance(x, op.Seq)), None)
    if not isinstance(first, ModelOperator):
        if image:
            return str(image), [read_image(image)]
        scene = draw_scene(seed=4, width=1280, height=720).image
        return "a drawn scene of 1280x720", [Image.from_array(scene, "BGR")]
    if image:
        raise ValueError("the file doesn't say how to prepare a photo; add --preset")
    types = first.signature.types
    return "zeros", [np.zeros([size or 1 for size in x.shape or ()], x.dtype) for x in types]


def _as_lines(title: str, times: Mapping[str, Any]) -> Iterator[str]:
    yield (
        f"{title}: {times['ms']:.2f} ms (host {times['host_ms']:.2f}, "
        f"device {times['device_ms']:.2f})"
    )
    yield from (f"  {x['ms']:8.3f} ms  {x['where']:<6}  {x['step']}" for x in times["steps"])
