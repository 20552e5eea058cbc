"""Detect objects, and then classify the five largest, each in its own crop.

    python cascade.py yolov8n.axm resnet18.axm street.jpg

With no arguments, the demo's detector finds shapes and a generated model tells their colours.
"""

import argparse
from enum import IntEnum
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


def colour_classifier():
    """Scores red, green and blue by the middle of the crop."""
    net = Network()
    middle = net.Slice(net.input(1, 3, 224, 224), [96, 96], [128, 128], [2, 3])
    onnx.save(net.model(net.Flatten(net.GlobalAveragePool(middle))), "rgb.onnx")
    return "rgb.onnx"


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("detector", nargs="?", help="YOLOv8 or YOLO11 for COCO, as .axm or .onnx")
parser.add_argument("classifier", nargs="?", help="an ImageNet classifier, as .axm or .onnx")
parser.add_argument("photos", nargs="*")
args, kinds, labels = parser.parse_args(), op.CocoClasses, op.ImagenetClasses
if not args.detector:
    cv2.imwrite("scene.png", draw_scene(seed=4).image)
    args.detector, args.classifier, args.photos = MODEL, colour_classifier(), ["scene.png"]
    kinds, labels = Shape, IntEnum("Colour", "red green blue", start=0)
elif not args.photos:
    parser.error("give one photo at least")

model = open_model(args.detector)
height, width = (side or 640 for side in model.signature.types[0].shape[2:])
cascade = op.seq(
    op.color_convert("RGB"),
    op.letterbox(width, height),
    op.to_tensor(),
    model,
    op.decode_detections("yolov8", len(kinds)),
    op.nms(),
    op.to_image_space(),
    op.ax_detection(class_id_type=kinds),
    op.sort_by("area", top=5),
    op.for_each(
        "labels",
        op.crop_roi(),  # From the whole photo, in RGB.
        op.resize(width=224, height=224),
        op.to_tensor(),
        op.normalize(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),
        open_model(args.classifier),
        op.softmax(),
        op.top_k(1),
        op.ax_classification(class_id_type=labels),
        iter="boxes",
    ),
).optimized()

for photo in args.photos:
    results, output = cascade(photo), f"{Path(photo).stem}-cascade.png"
    cv2.imwrite(output, draw_results(cv2.imread(photo), results))
    print(f"{photo}, drawn in {output}")
    for box, (label,) in zip(results.boxes, results.labels, strict=True):
        print(f"  {box.class_id.name} {box.score:.2f}: {label.class_id.name} {label.score:.2f}")
