"""`axfuse demo`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from axfuse import compiler
from axfuse.cli.bench import measure
from axfuse.cli.demo.scenes import draw_scene
from axfuse.cli.presets import Preset, load_pipeline, preprocessing
from axfuse.cli.results import as_lines, save_annotated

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

    unfused = load_pipeline(path)
    fused = unfused.optimized()
    print(f"\n== Fusion: {len(unfused.operators)} steps become {len(fused.operators)}")
    print(fused.explain())

    image = draw_scene(seed=4, width=1280, height=720).image
    found = fused(image)
    print("\n== Detections", *as_lines(found, image), sep="\n")
    if found != unfused(image):
        raise RuntimeError("the fused and unfused pipelines disagree, which is a fault in axfuse")
    print("The unfused pipeline finds the same.")

    print("\n== Time for one 1280x720 frame")
    for title, pipeline in (("unfused", unfused), ("fused", fused)):
        times = measure(pipeline, [image], runs=30)
        host, device = times["host_ms"], times["device_ms"]
        print(
            f"  {title:<8} {host + device:6.2f} ms: host {host:.2f}, emulated device {device:.2f}"
        )

    save_annotated(image, found, output / "detections.png")
    print(f"\n== Saved {output / 'detections.png'}")
