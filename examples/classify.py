"""Print each photo's three best classes.

    python classify.py resnet18.axm cat.jpg dog.jpg

With no arguments, a generated model tells the main colour of a drawn scene.
"""

import argparse
from enum import IntEnum
from pathlib import Path

import cv2
import onnx

from axfuse.cli.demo.scenes import draw_scene
from axfuse.passes.testing.network import Network
from axfuse.runtime import op


def open_model(path):
    return op.onnx_model(path) if Path(path).suffix == ".onnx" else op.load(path)


def colour_classifier():
    """Three classes: red, green and blue."""
    net = Network()
    onnx.save(net.model(net.Flatten(net.GlobalAveragePool(net.input(1, 3, 224, 224)))), "rgb.onnx")
    return "rgb.onnx"


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", nargs="?", help="an ImageNet classifier, as .axm or .onnx")
parser.add_argument("photos", nargs="*")
args, classes = parser.parse_args(), op.ImagenetClasses
if not args.model:
    cv2.imwrite("scene.png", draw_scene(seed=4).image)
    args.model, args.photos = colour_classifier(), ["scene.png"]
    classes = IntEnum("Colour", "red green blue", start=0)
elif not args.photos:
    parser.error("give one photo at least")

classifier = op.seq(
    op.color_convert("RGB"),
    op.resize(size=256, interpolation="area"),
    op.center_crop(224),
    op.to_tensor(),
    op.normalize(mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225)),
    open_model(args.model),
    op.softmax(),
    op.top_k(3),
    op.ax_classification(class_id_type=classes),
).optimized()

for photo, best in zip(args.photos, classifier.batch(args.photos), strict=True):
    print(photo, *(found.to_json() for found in best), sep="\n  ")
