"""Run one detector on several cameras at once, each with a window and tracks of its own.

    python cameras.py yolov8n.axm /dev/video0 rtsp://camera.local/stream street.mp4 --display auto

With no arguments, the demo's detector watches three generated videos that play like cameras.
"""

import argparse
from collections import Counter
from contextlib import ExitStack
from pathlib import Path

import cv2
import numpy as np

from axfuse.cli.demo.command import MODEL
from axfuse.cli.demo.scenes import Shape, draw_scene
from axfuse.runtime import cv, display, op, scheduler


def generated_camera(seed):
    scene, path = draw_scene(seed).image, f"camera{seed}.mp4"
    video = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*"mp4v"), 25, (640, 480))
    for shift in range(15):
        video.write(np.roll(scene, shift, axis=1))
    video.release()
    return f"{path}@auto"


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", nargs="?", help="YOLOv8 or YOLO11 for COCO, as .axm or .onnx")
parser.add_argument("sources", nargs="*", help="cameras, addresses or videos")
parser.add_argument("--display", default="none", help="auto, window, console or none")
args, kinds = parser.parse_args(), op.CocoClasses
if not args.model:
    args.model, args.sources, kinds = MODEL, [generated_camera(seed) for seed in range(3)], Shape
elif not args.sources:
    parser.error("give one source at least")

model = op.onnx_model(args.model) if Path(args.model).suffix == ".onnx" else op.load(args.model)
height, width = (side or 640 for side in model.signature.types[0].shape[2:])
pipeline = op.seq(
    op.color_convert("RGB"),
    op.letterbox(width, height),
    op.to_tensor(),
    model,
    op.decode_detections("yolov8", len(kinds)),
    op.nms(),
    op.to_image_space(),
    op.ax_detection(class_id_type=kinds),
    op.tracker(),
).optimized()

with display.App(args.display) as app, ExitStack() as opened:
    sources = [opened.enter_context(cv.create_source(name)) for name in args.sources]
    windows = [app.create_window(f"Camera {index}", (640, 480)) for index in range(len(sources))]
    streams = [pipeline.copy().stream(source) for source in sources]
    frames, objects = Counter(), Counter()
    # With keep_going, a camera that fails stops no other, and its error is raised at the end.
    for index, image, result in scheduler.current().as_available(streams, keep_going=True):
        if image is None:
            print(
                f"Camera {index} has ended with {result or 'no error'}: {frames[index]} frames, "
                f"{streams[index].dropped} dropped, {objects[index]} objects"
            )
        elif windows[index].is_closed:
            break
        else:
            frames[index] += 1
            objects[index] = max([objects[index], *(track.track_id for track in result)])
            windows[index](image, result)
