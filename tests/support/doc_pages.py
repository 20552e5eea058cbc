"""Runs each page's Python blocks in order, with the files and names that its prose takes as given.

It is a script, because the pages claim operator names that other tests use too.
"""

import re
import shutil
import sys
from pathlib import Path
from types import ModuleType

import cv2
import numpy as np
import onnx
import pytest
import torch

from axfuse import compiler
from axfuse.cli.demo.command import MODEL, compile_demo
from axfuse.cli.demo.scenes import draw_scene
from axfuse.runtime import op
from support.onnx_models import Net
from support.pipelines import detector, prepare
from support.transformers import encoder


def lay_out_files(shared):
    scenes = [draw_scene(seed).image for seed in range(2)]
    Path("photos").mkdir()
    video = cv2.VideoWriter("street.mp4", cv2.VideoWriter.fourcc(*"mp4v"), 5, (640, 480))
    for number, scene in enumerate(scenes):
        cv2.imwrite(f"photos/{number}.png", scene)
        video.write(scene)
    video.release()
    shutil.copy(min((shared / "images/coco/val").iterdir()), "street.jpg")
    shutil.copy(shared / "models/yolov8n.onnx", ".")
    net = Net()
    onnx.save(net.model(net.Relu(net.conv(net.input(1, 3, 640, 640), 3, 8))), "model.onnx")
    transformer, tokenized = encoder(mask="lowest")
    onnx.save(transformer, "encoder.onnx")
    shutil.copy(MODEL, "shapes.onnx")
    shutil.copy(compile_demo(Path("shapes.axm")), "model.axm")
    network = torch.nn.Sequential(torch.nn.Conv2d(3, 8, 3), torch.nn.ReLU()).eval()
    example = (torch.zeros(1, 3, 160, 160),)
    torch.export.save(torch.export.export(network, example), "network.pt2")
    sys.modules["my_operators"] = ModuleType("my_operators")
    return {
        "compiler": compiler,
        "op": op,
        "pytest": pytest,
        "scenes": scenes,
        "tokenized": tokenized,
        "image": scenes[0],
        "network": network,
        "prepare": prepare(160),
        "decode": op.decode_detections("yolov8", 3),
        "pipeline": detector(op.load("shapes.axm")),
        "x": np.asarray(prepare(160)(scenes[0])),
    }


if __name__ == "__main__":
    shared, *pages = map(Path, sys.argv[1:])
    given = lay_out_files(shared)
    for page in pages:
        names = {"__name__": "__main__", **given}
        text = page.read_text("utf-8")
        for block in re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL):
            lines_before = "\n" * text.count("\n", 0, block.start(1))
            exec(compile(lines_before + block[1], page, "exec"), names)
        for name in [name for name in names if name.startswith("test_")]:
            names[name]()
        print(f"ran {page.name}")
