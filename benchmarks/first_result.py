"""Run by speed.py, in a process of its own: YOLOv8n's time to a first result, and peak memory.

Importing a runtime is not timed, for anyone.
"""

import re
import sys
import time
from pathlib import Path

import numpy as np


def main(runtime: str, path: str, frame_file: str) -> None:
    frame = np.load(frame_file)
    if runtime == "axfuse":
        from axfuse.runtime import op

        __import__("onnxruntime")  # It decodes the survivors' boxes.
        start = time.perf_counter()
        run = op.seq(
            *(op.color_convert("RGB", "BGR"), op.letterbox(640, 640), op.to_tensor()),
            op.load(path),
            *(op.decode_detections("yolov8", 80), op.nms(), op.to_image_space(), op.ax_detection()),
        ).optimized()
    else:
        import peers

        __import__(runtime.lower())
        start = time.perf_counter()
        run = peers.detector(peers.ENGINES[runtime](Path(path), 1), 640, yolox=False)
    run(frame)
    seconds = time.perf_counter() - start
    for _ in range(10):
        run(frame)
    # Unlike getrusage, this leaves out the parent's peak.
    peak = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    print(seconds, int(peak[0]) * 1024 / 1e6)


if __name__ == "__main__":
    main(*sys.argv[1:])
