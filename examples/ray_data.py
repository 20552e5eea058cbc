"""Run a package over a folder of images with Ray Data: ray_data.py [PACKAGE FOLDER]

It needs pip install 'axfuse[ray]'. With no arguments, it runs the demo's detector on drawn scenes.
"""

import os
import sys
from contextlib import ExitStack
from pathlib import Path
from unittest import mock

import cv2
import numpy as np

from axfuse.cli.demo.command import SIZE, compile_demo
from axfuse.cli.demo.scenes import Shape, draw_scene
from axfuse.runtime import Image, op

WORKERS = 2
TESTED_RAY = "2.61"


class Detect:
    """Ray builds one on each worker. The pipeline arrives as a pickle, with its weights."""

    def __init__(self, pipeline):
        self.pipeline = pipeline

    def __call__(self, row):
        pixels = cv2.imdecode(np.frombuffer(row["bytes"], np.uint8), cv2.IMREAD_COLOR)
        if pixels is None:
            raise ValueError(f"{row['path']} is damaged; replace or remove it")
        return {"path": row["path"], "found": len(self.pipeline(Image.from_array(pixels, "BGR")))}


def make_demo():
    package = op.seq(
        op.color_convert("RGB"),
        op.letterbox(SIZE, SIZE),
        op.to_tensor(),
        op.load(compile_demo(Path("shapes.axm"))),
        op.decode_detections(algo="yolov8", num_classes=len(Shape)),
        op.nms(),
        op.to_image_space(),
        op.ax_detection(class_id_type=Shape),
    ).save_axe("shapes.axe")
    Path("scenes").mkdir(exist_ok=True)
    for seed in range(16):
        cv2.imwrite(f"scenes/{seed:02}.png", draw_scene(seed).image)
    return package, "scenes"


def start_local_ray():
    """A Ray that talks to nothing beyond this machine. To use a cluster, call ray.init(address)."""
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    # Despite its name, this binds Ray to loopback on every system. Otherwise Ray finds its own
    # address by opening a socket towards a public DNS server.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    os.environ["AXFUSE_THREADS"] = "1"  # Each worker has one CPU.
    import ray  # It reads the environment on import.

    # With the dashboard and reporting both off, Ray still starts the dashboard's process, which
    # asks cloud metadata servers where it runs. No setting stops that, so it is not started.
    # That takes a private method, so a release that has moved it is not started at all.
    with ExitStack() as patches:
        try:
            patches.enter_context(mock.patch("ray._private.node.Node.start_api_server"))
        except (ImportError, AttributeError):
            sys.exit(
                f"This example cannot keep Ray {ray.__version__} off the network. Install the "
                f"tested release, pip install 'ray[data]=={TESTED_RAY}.*', or use your own cluster."
            )
        ray.init("local", num_cpus=WORKERS, num_gpus=0, include_dashboard=False)
    return ray


def main(package, folder):
    pipeline = op.load(package).optimized("cpu")
    suffixes = {".jpg", ".jpeg", ".png", ".bmp", ".webp"}
    paths = sorted(x for x in Path(folder).rglob("*") if x.suffix.lower() in suffixes)
    if not paths:
        sys.exit(f"{folder} has no images")
    ray = start_local_ray()
    try:
        # The images travel by content too. For a set that outgrows memory, read it from shared
        # storage with ray.data.read_binary_files(..., include_paths=True), which gives such rows.
        images = ray.data.from_items([{"path": str(x), "bytes": x.read_bytes()} for x in paths])
        workers = ray.data.ActorPoolStrategy(size=WORKERS)
        results = images.map(Detect, fn_constructor_args=(pipeline,), compute=workers, num_cpus=1)
        for row in sorted(results.take_all(), key=lambda row: row["path"]):
            print(f"{row['path']}: {row['found']} found")
    finally:
        ray.shutdown()


if __name__ == "__main__":
    if len(sys.argv) not in (1, 3):
        sys.exit(__doc__)
    main(*(sys.argv[1:] or make_demo()))
