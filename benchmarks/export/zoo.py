"""The models whose frame rates the chip's vendor has published, with random weights."""

import csv
import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path

import timm
import torch
import torchvision
from torch import nn
from writing import DATA, Writer, export

CLASSES = {"pose": 1, "obb": 15}
"""The vendor's counts, where some of Ultralytics' files say 80."""


def ultralytics_model(definition: str, task: str) -> nn.Module:
    os.environ["YOLO_OFFLINE"] = "true"  # Or importing it probes the network.
    from ultralytics.nn import tasks

    kind = {
        "detect": tasks.DetectionModel,
        "segment": tasks.SegmentationModel,
        "pose": tasks.PoseModel,
        "obb": tasks.OBBModel,
        "semantic": tasks.SemanticSegmentationModel,
    }[task]
    model = kind(definition, nc=CLASSES.get(task), verbose=False).eval().fuse(verbose=False)
    # As Ultralytics' own exporter sets them.
    model.model[-1].export, model.model[-1].format = True, "onnx"
    for module in model.modules():
        if hasattr(module, "forward_split"):
            module.forward = module.forward_split
    return model


def build(row: Mapping[str, str]) -> nn.Module:
    definition = row["definition"]
    if row["library"] == "ultralytics":
        return ultralytics_model(definition, row["task"])
    if row["library"] == "timm":
        return timm.create_model(definition)
    options = {"aux_logits": False, "init_weights": False} if "inception" in definition else {}
    return torchvision.models.get_model(definition, **options)


def write(row: Mapping[str, str], path: Path) -> None:
    image = torch.zeros(1, 3, int(row["height"]), int(row["width"]))
    export(build(row), {"images": image}, path, legacy_opset=17)


def files() -> dict[str, Writer]:
    with (DATA / "chip_zoo.csv").open(newline="") as table:
        return {f"{row['name']}.onnx": partial(write, row) for row in csv.DictReader(table)}
