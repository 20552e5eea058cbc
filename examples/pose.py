"""Find each object's keypoints, and draw them.

    python pose.py yolov8n-pose.axm people.jpg

With no arguments, a generated model marks the shapes of a drawn scene.
"""

import argparse
from pathlib import Path

import cv2
import onnx

from axfuse.cli.demo.command import MODEL
from axfuse.cli.demo.scenes import Shape, draw_scene
from axfuse.ir.vision.drawing import draw_results
from axfuse.passes.testing.network import Network
from axfuse.runtime import op


def open_model(path):
    return op.onnx_model(path) if Path(path).suffix == ".onnx" else op.load(path)


def shape_poser():
    """The demo's detector, with two keypoints: the centre and the top of each shape."""
    detector = onnx.load(MODEL)
    graph, net = detector.graph, Network(detector.opset_import[0].version, prefix="added/")
    net.inputs, net.nodes, net.initializers = [*graph.input], [*graph.node], [*graph.initializer]
    raw = graph.output[0].name
    x, y, height = (net.Gather(raw, [column], axis=1) for column in (0, 1, 3))
    top, sure = net.Sub(y, net.Mul(height, 0.5)), net.Pow(x, 0.0)
    onnx.save(net.model(net.Concat(raw, x, y, sure, x, top, sure, axis=1)), "pose.onnx")
    return "pose.onnx"


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", nargs="?", help="a YOLOv8 or YOLO11 pose model, as .axm or .onnx")
parser.add_argument("photos", nargs="*")
parser.add_argument("--classes", type=int, default=1)
parser.add_argument("--keypoints", type=int, default=17)
args = parser.parse_args()
if not args.model:
    cv2.imwrite("scene.png", draw_scene(seed=4).image)
    args.model, args.photos = shape_poser(), ["scene.png"]
    args.classes, args.keypoints = len(Shape), 2
elif not args.photos:
    parser.error("give one photo at least")

model = open_model(args.model)
height, width = (side or 640 for side in model.signature.types[0].shape[2:])
poser = op.seq(
    op.color_convert("RGB"),
    op.letterbox(width, height),
    op.to_tensor(),
    model,
    op.decode_pose("yolov8", args.keypoints, num_classes=args.classes),
    op.nms(),
    op.to_image_space(),
    op.ax_pose(),
).optimized()

for photo in args.photos:
    poses, output = poser(photo), f"{Path(photo).stem}-pose.png"
    cv2.imwrite(output, draw_results(cv2.imread(photo), poses))
    print(f"{photo}, drawn in {output}")
    for pose in poses:
        print(f"  {pose.score:.2f}", *(f"({x:.2f}, {y:.2f})" for x, y, _ in pose.keypoints))
