"""Cuts YOLOv8 at its six head convolutions, to decode boxes in code of your own.

python examples/cut_outputs.py yolov8n.onnx photos/ heads.axm
"""

import sys

from axfuse import compiler
from axfuse.runtime import op

HEADS = [
    f"/model.22/{branch}.{level}/{branch}.{level}.2/Conv_output_0"
    for level in range(3)
    for branch in ("cv2", "cv3")
]

if __name__ == "__main__":
    model, photos, output = sys.argv[1:]
    prepare = op.seq(op.color_convert("RGB"), op.letterbox(640, 640), op.to_tensor())
    config = compiler.CompilerConfig(outputs=HEADS)
    print(compiler.check(model, config))
    compiler.build(model, output, calibration=photos, preprocess=prepare, config=config)
