"""Track objects, and count those that cross a line in each direction.

    python count_crossings.py yolov8n.axm street.mp4 --line 0 0.6 1 0.6 --display auto

With no arguments, the demo's detector follows shapes that drift through a generated video.
"""

import argparse
from collections import Counter
from pathlib import Path

import cv2
import numpy as np

from axfuse.cli.demo.command import MODEL
from axfuse.cli.demo.scenes import Shape, draw_scene
from axfuse.runtime import cv, display, op


class LineCounter:
    """Counts a track each time that its centre has passed between the line's ends."""

    margin = 0.01
    """A box that jitters on the line stays on the side that it came from."""

    def __init__(self, start, end):
        self.start, self.span = complex(*start), complex(*end) - complex(*start)
        self.counts, self.sides = Counter(), {}

    def update(self, tracks):
        for track in tracks:
            # The real part runs from 0 to 1 along the line, and the imaginary one across it.
            place = (complex(*track.bbox.xywh()[:2]) - self.start) / self.span
            if track.state is op.TrackedObjectState.removed:
                self.sides.pop(track.track_id, None)
            elif track.latest_det_id >= 0 and abs(place.imag * self.span) > self.margin:
                side = "right" if place.imag > 0 else "left"
                if self.sides.get(track.track_id, side) != side and 0 <= place.real <= 1:
                    self.counts[track.class_id.name, side] += 1
                self.sides[track.track_id] = side

    def __str__(self):
        lines = (f"{kind} to the {side}: {n}" for (kind, side), n in sorted(self.counts.items()))
        return "\n".join(lines) or "nothing has crossed"


def drifting_shapes(path):
    """A scene moves from the left half of the picture to the right one."""
    scene = np.pad(draw_scene(2, 320, 480).image, [(0, 0), (320, 320), (0, 0)], "edge")
    video = cv2.VideoWriter(path, cv2.VideoWriter.fourcc(*"mp4v"), 25, (640, 480))
    for left in range(320, -1, -8):
        video.write(scene[:, left : left + 640])
    video.release()
    return path


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", nargs="?", help="YOLOv8 or YOLO11 for COCO, as .axm or .onnx")
parser.add_argument("source", nargs="?", help="a video, a camera or an address")
parser.add_argument(
    "--line",
    type=float,
    nargs=4,
    default=(0.5, 1, 0.5, 0),
    help="x y of its start and of its end, in 0..1; left and right are as seen from its start",
)
parser.add_argument("--display", default="none", help="auto, window, console or none")
args, kinds = parser.parse_args(), op.CocoClasses
if not args.model:
    args.model, args.source, kinds = MODEL, drifting_shapes("shapes.mp4"), Shape
elif not args.source:
    parser.error("give a source")

model = op.onnx_model(args.model) if Path(args.model).suffix == ".onnx" else op.load(args.model)
height, width = (side or 640 for side in model.signature.types[0].shape[2:])
pipeline = op.seq(
    op.color_convert("RGB"),
    op.letterbox(width, height),
    op.to_tensor(),
    model,
    op.decode_detections("yolov8", len(kinds), confidence_threshold=0.1),
    op.nms(),
    op.to_image_space(),
    op.ax_detection(class_id_type=kinds),
    op.tracker("bytetrack", return_all_states=True),
).optimized()

line, score = np.reshape(args.line, (2, 2)), None
counter = LineCounter(*line)
with display.create_display(args.display) as window, cv.create_source(args.source) as source:
    for image, tracks in pipeline.stream(source):
        counter.update(tracks)
        picture = image.convert("BGR").to_numpy().copy()
        ends = (line * (image.width, image.height)).astype(int).tolist()
        window(cv2.line(picture, *ends, (0, 255, 255), 2), tracks)
        score = window.text("2%, 2%", str(counter), existing=score)
        if window.is_closed:
            break
print(counter)
