"""The demo detector: a YOLOv8-style network of about 87,000 weights, and its ONNX export."""

import io
from collections.abc import Sequence
from pathlib import Path

import onnx
import onnxscript.optimizer
import torch
from torch import Tensor, nn
from torch.nn import functional

from axfuse.cli.demo.scenes import Shape

SIZE = 160
STRIDES = (8, 16)
BINS = 8
"""Each side of a box is a distribution over this many distances, in units of the stride."""


def conv(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Sequential:
    """Convolution, batch normalization and SiLU."""
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.SiLU(),
    )


class SpaceToDepth(nn.Module):
    """Move each 2x2 block of pixels into channels, spelled as slices as in YOLOX exports."""

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([x[..., row::2, column::2] for column in (0, 1) for row in (0, 1)], 1)


class C2f(nn.Module):
    """Refine half of the channels with a residual block, then mix every stage's result."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.width = outputs // 2
        self.enter = conv(inputs, outputs)
        self.refine = nn.Sequential(*(conv(self.width, self.width, 3) for _ in range(2)))
        self.leave = conv(3 * self.width, outputs)

    def forward(self, x: Tensor) -> Tensor:
        kept, refined = self.enter(x).split([self.width, self.width], 1)
        mixed: Tensor = self.leave(torch.cat([kept, refined, refined + self.refine(refined)], 1))
        return mixed


class Context(nn.Module):
    """Widen the receptive field with a max pool."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.enter = conv(channels, channels // 2)
        self.leave = conv(channels, channels)

    def forward(self, x: Tensor) -> Tensor:
        x = self.enter(x)
        mixed: Tensor = self.leave(torch.cat([x, functional.max_pool2d(x, 5, 1, 2)], 1))
        return mixed


class Head(nn.Module):
    """Predict one level's side distributions and class logits."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        logits = nn.Conv2d(16, len(Shape), 1)
        assert logits.bias is not None
        nn.init.constant_(logits.bias, -4)  # Nearly every anchor is background.
        self.box = nn.Sequential(conv(channels, 24, 3), nn.Conv2d(24, 4 * BINS, 1))
        self.cls = nn.Sequential(conv(channels, 16, 3), logits)

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([self.box(x), self.cls(x)], 1)


class Detector(nn.Module):
    """Map RGB images in 0..1 to a column per anchor: cx, cy, w, h and the class scores."""

    anchors: Tensor
    """2 x anchors: the centre of each cell, in units of its stride."""
    strides: Tensor
    """1 x anchors."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = nn.Sequential(SpaceToDepth(), conv(12, 8), conv(8, 16, 3, 2))
        self.fine = nn.Sequential(conv(16, 32, 3, 2), C2f(32, 32))
        self.coarse = nn.Sequential(conv(32, 48, 3, 2), C2f(48, 48), Context(48))
        self.merge = C2f(48 + 32, 32)
        self.heads = nn.ModuleList([Head(32), Head(48)])
        self.dfl = nn.Conv2d(BINS, 1, 1, bias=False).requires_grad_(False)
        self.dfl.weight.copy_(torch.arange(BINS).view(1, BINS, 1, 1))

        cells = [(x, y, s) for s in STRIDES for y in range(SIZE // s) for x in range(SIZE // s)]
        table = torch.tensor(cells, dtype=torch.float32).T.contiguous()
        self.register_buffer("anchors", table[:2] + 0.5)
        self.register_buffer("strides", table[2:].clone())

    def logits(self, images: Tensor) -> Sequence[Tensor]:
        """Return the side logits and the class logits, each batch x channels x anchors."""
        fine = self.fine(self.stem(images))
        coarse = self.coarse(fine)
        fine = self.merge(torch.cat([functional.interpolate(coarse, scale_factor=2.0), fine], 1))
        levels = [
            head(level).reshape(images.shape[0], 4 * BINS + len(Shape), -1)
            for head, level in zip(self.heads, (fine, coarse), strict=True)
        ]
        return torch.split(torch.cat(levels, 2), [4 * BINS, len(Shape)], 1)

    def distances(self, sides: Tensor) -> Tensor:
        """Return the expected distance to the left, top, right and bottom, in strides."""
        odds = sides.reshape(sides.shape[0], 4, BINS, -1).transpose(1, 2).softmax(1)
        expected: Tensor = self.dfl(odds)
        return expected.reshape(sides.shape[0], 4, -1)

    def forward(self, images: Tensor) -> Tensor:
        sides, classes = self.logits(images)
        distances = self.distances(sides)
        low, high = self.anchors - distances[:, :2], self.anchors + distances[:, 2:]
        boxes = torch.cat([(low + high) / 2, high - low], 1) * self.strides
        return torch.cat([boxes, classes.sigmoid()], 1)


def export(detector: Detector, path: Path) -> None:
    """Write one self-contained ONNX file, labelled the way Ultralytics labels its exports."""
    traced = io.BytesIO()
    # The tracing exporter writes opset 17 directly and names nodes after their modules.
    torch.onnx.export(
        detector.eval(),
        (torch.zeros(1, 3, SIZE, SIZE),),
        traced,  # type: ignore[arg-type]
        input_names=["images"],
        output_names=["output0"],
        opset_version=17,
        dynamo=False,
    )
    model = onnxscript.optimizer.optimize(onnx.load_from_string(traced.getvalue()))
    onnx.helper.strip_doc_string(model)
    for item in (*model.graph.node, *model.graph.value_info, *model.graph.initializer):
        item.ClearField("metadata_props")
    names = {shape.value: shape.name for shape in Shape}
    onnx.helper.set_model_props(
        model, {"task": "detect", "imgsz": str([SIZE, SIZE]), "names": str(names)}
    )
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, path)
