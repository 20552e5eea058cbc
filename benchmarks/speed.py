"""A 1080p frame to detections on one thread: axfuse against float onnxruntime."""

import tempfile
from collections.abc import Callable

import cv2
import numpy as np
import onnxruntime
from common import YOLOV8N, full_hd_frames, machine, race, use_threads

from axfuse.ir.types import Array


def float_peer() -> Callable[[Array], list[tuple[int, float, list[float]]]]:
    """YOLOv8n as a careful user writes it with OpenCV and NumPy. It calls nothing of axfuse."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(YOLOV8N.source, options, ["CPUExecutionProvider"])
    name, size = session.get_inputs()[0].name, YOLOV8N.size
    tensor = np.empty((1, 3, size, size), np.float32)

    def detect(frame: Array) -> list[tuple[int, float, list[float]]]:
        scale = size / max(frame.shape[:2])
        height, width = (round(side * scale) for side in frame.shape[:2])
        top, left = (size - height) // 2, (size - width) // 2
        tensor.fill(114 / 255)
        for plane, pixels in zip(
            tensor[0, ::-1], cv2.split(cv2.resize(frame, (width, height))), strict=True
        ):
            np.multiply(pixels, np.float32(1 / 255), plane[top : top + height, left : left + width])
        raw = session.run(None, {name: tensor})[0][0]
        rows = raw[:, raw[4:].max(axis=0) >= 0.25].T
        scores, classes = rows[:, 4:].max(axis=1), rows[:, 4:].argmax(axis=1)
        corners = rows[:, :2] - rows[:, 2:4] / 2 - (left, top)
        boxes = (np.hstack([corners, rows[:, 2:4]]) / scale).tolist()
        kept = cv2.dnn.NMSBoxesBatched(boxes, scores.tolist(), classes.tolist(), 0, 0.45)
        return [(classes[i], scores[i], boxes[i]) for i in kept]

    return detect


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        unfused = YOLOV8N.objects(YOLOV8N.build(folder))
    use_threads(1)
    runners = {
        "onnxruntime float": float_peer(),
        "axfuse unfused": unfused,
        "axfuse fused": unfused.optimized(),
    }
    frames = full_hd_frames()
    times = race(runners, frames)
    print(f"YOLOv8n, one thread, {machine()}")
    for name, milliseconds in times.items():
        found = sum(len(runners[name](frame)) for frame in frames)
        ratio = times["onnxruntime float"] / milliseconds
        print(f"  {name:<18} {milliseconds:6.1f} ms  {ratio:4.2f}x  {found} detections")


if __name__ == "__main__":
    main()
