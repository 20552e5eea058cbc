"""Results with a value for each pixel: depth and classes."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any

import cv2
import numpy as np

from axfuse.ir.dialects.vision.coordinates import BBox
from axfuse.ir.dialects.vision.geometry import split_geometry
from axfuse.ir.operator import Operator
from axfuse.ir.types import Array, TensorType
from axfuse.runtime.results.canvas import Canvas, class_colour
from axfuse.runtime.results.objects import Names, Result, class_label

_PALETTE = np.rint([class_colour(number) for number in range(256)]).astype(np.uint8)
_LISTED_CLASSES = 5


class Map(Result):
    """It has the resolution that the model gave it."""

    region = BBox(0.0, 0.0, 1.0, 1.0)
    """What it covers, in 0..1 of the frame: more after a letterbox, and less after a crop."""

    def to_dict(self, names: Names = None) -> dict[str, Any]:
        return {**super().to_dict(names), "region": list(self.region)}


@dataclass(eq=False)
class DepthMap(Map):
    depth: Array

    def __eq__(self, other: object) -> bool:
        return isinstance(other, DepthMap) and np.array_equal(self.depth, other.depth)

    def summary(self, names: Names = None) -> str:
        height, width = self.depth.shape
        return f"depth {width}x{height}, {self.depth.min():.4g}..{self.depth.max():.4g}"

    def to_dict(self, names: Names = None) -> dict[str, Any]:
        return {"depth": self.depth.tolist(), **super().to_dict(names)}

    def _paint(self, canvas: Canvas, names: Names) -> Canvas:
        known = self.depth[np.isfinite(self.depth)]
        low, high = (float(known.min()), float(known.max())) if known.size else (0, 0)
        shares = (np.nan_to_num(self.depth, nan=low).clip(low, high) - low) / (high - low or 1)
        picture = cv2.applyColorMap(np.rint(shares * 255).astype(np.uint8), cv2.COLORMAP_INFERNO)
        canvas.overlay(picture, self.region, 1)
        return canvas


@dataclass(eq=False)
class SemanticSegmentation(Map):
    class_map: Array

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, SemanticSegmentation):
            return False
        return np.array_equal(self.class_map, other.class_map)

    def summary(self, names: Names = None) -> str:
        shares = np.bincount(self.class_map.ravel()) / self.class_map.size
        largest = np.argsort(-shares, kind="stable")[
            : min(np.count_nonzero(shares), _LISTED_CLASSES)
        ]
        listed = (f"{class_label(number, names)} {shares[number]:.0%}" for number in largest)
        height, width = self.class_map.shape
        return f"classes {width}x{height}: {', '.join(listed)}"

    def to_dict(self, names: Names = None) -> dict[str, Any]:
        return {"class_map": self.class_map.tolist(), **super().to_dict(names)}

    def _paint(self, canvas: Canvas, names: Names) -> Canvas:
        canvas.overlay(_PALETTE.take(self.class_map, axis=0, mode="wrap"), self.region, 0.5)
        return canvas


class MapLabelling(Operator):
    """Takes one array, and drops its axes of 1."""

    @abstractmethod
    def make(self, plane: Array) -> Map: ...

    def __call__(self, *arguments: Any) -> Any:
        arrays, geometry = split_geometry(arguments)
        if len(arrays) != 1:
            raise ValueError(
                f"{self.kind()} takes one tensor, but got {len(arrays)}; "
                "choose one with op.itemgetter"
            )
        if (plane := np.asarray(arrays[0]).squeeze()).ndim != 2:
            raise ValueError(
                f"{self.kind()} takes one value for each pixel of one image, not "
                f"{TensorType.of(np.asarray(arrays[0]))}; scores need decode_semantic_segmentation"
            )
        result = self.make(plane)
        if geometry:
            corners = np.array([(0, 0), geometry.extent]) * geometry.scale + geometry.offset
            result.region = BBox(*(corners / geometry.frame).ravel().tolist())
        return result


class AxDepthMap(MapLabelling, wire_name="ax_depth_map"):
    """Gives a `DepthMap` of float32."""

    def make(self, plane: Array) -> Map:
        return DepthMap(plane.astype(np.float32))


class AxSemanticSegmentation(MapLabelling, wire_name="ax_semantic_segmentation"):
    """Gives a `SemanticSegmentation` of uint8."""

    def make(self, plane: Array) -> Map:
        with np.errstate(invalid="ignore"):
            classes = plane.astype(np.uint8)
        if (wrong := classes != plane).any():
            raise ValueError(
                f"ax_semantic_segmentation takes class numbers from 0 to 255, not "
                f"{plane[wrong][0]}; scores need decode_semantic_segmentation"
            )
        return SemanticSegmentation(classes)
