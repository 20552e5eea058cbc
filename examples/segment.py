"""Find the pixels of each object, and draw them.

    python segment.py yolov8n-seg.axm street.jpg

With no arguments, a generated model outlines the shapes of a drawn scene.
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


def shape_segmenter():
    """The demo's detector, with one prototype: how colourful each pixel is."""
    detector = onnx.load(MODEL)
    graph, net = detector.graph, Network(detector.opset_import[0].version, prefix="added/")
    net.inputs, net.nodes, net.initializers = [*graph.input], [*graph.node], [*graph.initializer]
    image, raw = graph.input[0].name, graph.output[0].name
    saturation = net.Sub(net.ReduceMax(image, axes=[1]), net.ReduceMin(image, axes=[1]))
    prototype = net.Sub(saturation, 0.25)
    ones = net.Pow(net.Gather(raw, [0], axis=1), 0.0)
    onnx.save(net.model(net.Concat(raw, ones, axis=1), prototype), "segment.onnx")
    return "segment.onnx"


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", nargs="?", help="a YOLOv8 or YOLO11 -seg model, as .axm or .onnx")
parser.add_argument("photos", nargs="*")
args, classes, coefficients = parser.parse_args(), op.CocoClasses, 32
if not args.model:
    cv2.imwrite("scene.png", draw_scene(seed=4).image)
    args.model, args.photos = shape_segmenter(), ["scene.png"]
    classes, coefficients = Shape, 1
elif not args.photos:
    parser.error("give one photo at least")

model = open_model(args.model)
height, width = (side or 640 for side in model.signature.types[0].shape[2:])
segmenter = op.seq(
    op.color_convert("RGB"),
    op.letterbox(width, height),
    op.to_tensor(),
    model,
    op.decode_segmentation("yolov8", len(classes), coefficients),
    op.nms(),
    op.proto_to_mask(),
    op.to_image_space(),
    op.ax_segmentation(class_id_type=classes),
).optimized()

for photo in args.photos:
    objects, output = segmenter(photo), f"{Path(photo).stem}-masks.png"
    cv2.imwrite(output, draw_results(cv2.imread(photo), objects))
    print(f"{photo}, drawn in {output}")
    for found in objects:
        print(f"  {found.class_id.name} {found.score:.2f}, {found.mask.sum()} pixels")
