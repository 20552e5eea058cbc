"""`axfuse demo`."""

import statistics
import time
from pathlib import Path
from typing import Annotated

import typer

from axfuse import compiler
from axfuse.cli.demo.scenes import draw_scene
from axfuse.cli.presenting import as_line, records, save_annotated
from axfuse.cli.presets import Preset, class_names, detector, load_compiled, preprocessing
from axfuse.ir.types import Array
from axfuse.runtime import op, profile

MODEL = Path(__file__).with_name("shapes.onnx")
SIZE = 160
_CALIBRATION_SEEDS = range(100, 132)


def compile_demo(output: Path) -> Path:
    scenes = (draw_scene(seed).image for seed in _CALIBRATION_SEEDS)
    prepare = preprocessing(Preset.ultralytics, SIZE, SIZE)
    return compiler.build(MODEL, output, calibration=scenes, preprocess=prepare)


def demo(
    output: Annotated[Path, typer.Option("--output", "-o", help="The folder to write to.")] = Path(
        "axfuse-demo"
    ),
) -> None:
    """Compile a small bundled detector, and run it unfused and fused."""
    print(f"== Partition\n{compiler.check(MODEL)}")
    start = time.perf_counter()
    path = compile_demo(output / "shapes.axm")
    print(f"\n== Compiled {path} in {time.perf_counter() - start:.1f} s")

    compiled = load_compiled(path)
    unfused = detector(compiled)
    fused = unfused.optimized()
    print(f"\n== Fusion: {len(unfused.operators)} steps become {len(fused.operators)}")
    print(fused.explain())

    image, names = (
        draw_scene(seed=4, width=1280, height=720).image,
        class_names(compiled.model.metadata),
    )
    found = records(fused(image), names, image)
    print("\n== Detections", *map(as_line, found), sep="\n")
    if found != records(unfused(image), names, image):
        raise RuntimeError("the fused and unfused pipelines disagree, which is a fault in axfuse")
    print("The unfused pipeline finds the same.")

    print("\n== Time for one 1280x720 frame")
    for title, pipeline in (("unfused", unfused), ("fused", fused)):
        host, device = _median_milliseconds(pipeline, image)
        print(
            f"  {title:<8} {host + device:6.2f} ms: host {host:.2f}, emulated device {device:.2f}"
        )

    save_annotated(image, found, output / "detections.png")
    print(f"\n== Saved {output / 'detections.png'}")


def _median_milliseconds(pipeline: op.Seq, image: Array) -> tuple[float, float]:
    host, device = [], []
    for _ in range(30):
        with profile() as times:
            pipeline(image)
        host.append(1000 * times.host_seconds)
        device.append(1000 * times.device_seconds)
    return statistics.median(host), statistics.median(device)
