"""The decoder that a description of a head is enough for."""

from collections.abc import Iterable
from dataclasses import KW_ONLY, field
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np

from axfuse.ir.dialects.vision.decoding import Decoder, InputSize
from axfuse.ir.dialects.vision.geometry import Extent
from axfuse.ir.dialects.vision.heads.anchors import (
    Anchors,
    count_cells,
    find_strides,
    from_priors,
    grid,
)
from axfuse.ir.dialects.vision.heads.codings import ANCHORED, FINISHED, expectation, sigmoid
from axfuse.ir.dialects.vision.heads.families import FAMILIES
from axfuse.ir.dialects.vision.heads.layout import arrange
from axfuse.ir.parameters import (
    Count,
    Flag,
    Fraction,
    checked,
    finite,
    one_of,
    optional,
    several,
    text,
    whole,
)
from axfuse.ir.types import Array

_PARTS = ("box", "classes", "objectness", "score", "label", "keypoints", "prior", "unused")


def _positive(value: Any) -> float:
    if finite(value) <= 0:
        raise ValueError("must be above zero")
    return float(value)


def _levels(value: Any) -> tuple[tuple[float, ...], ...]:
    given = value if isinstance(value, Iterable) else []
    levels = tuple(several(_positive)(np.ravel(level)) for level in given)
    if not levels or any(len(level) % 2 or not level for level in levels):
        raise ValueError("must list, for each level, the width and height of each anchor")
    return levels


def _priors(value: Any) -> Array:
    priors = np.array(value, np.float32)
    if priors.shape[-1:] != (4,) or not np.isfinite(priors).all() or priors.max(initial=0) > 8:
        raise ValueError("must be rows of cx cy w h, in 0..1 of the input")
    return priors.reshape(-1, 4)


class DecodeHead(Decoder, wire_name="decode_head"):
    """Decodes any head that these parameters describe. `of` knows those of each family.

    Rows end with `x y 1` for each keypoint. Classes count from 0, leaving out the background.
    """

    outputs: Annotated[tuple[str, ...], several(text)]
    """The parts in each kind of output, such as `("box", "objectness classes")`."""
    num_classes: Count = field()
    _: KW_ONLY
    num_keypoints: Annotated[int, whole(0)] = 0

    coding: Annotated[str, one_of(*FINISHED, *ANCHORED)] = "corners"
    normalized: Flag = False
    """Finished coordinates are in 0..1 of the input."""
    y_first: Flag = False
    bins: Count = 1
    """With more than one, each of a box's numbers is a distribution's logits."""
    variances: Annotated[tuple[float, ...], several(_positive, 2)] = (1.0, 1.0)
    """Factors for a box's first two numbers and the keypoints, and for its last two."""

    strides: Annotated[tuple[int, ...] | None, optional(several(whole(1)))] = None
    """By default, the powers of two that give as many anchors as the model has."""
    anchor_sizes: Annotated[tuple[tuple[float, ...], ...] | None, optional(_levels)] = None
    anchors_per_cell: Annotated[int, whole(1, 64)] = 1
    cell_offset: Fraction = 0.0
    priors: Annotated[Array | None, optional(_priors)] = None

    activation: Annotated[str, one_of("none", "sigmoid", "softmax")] = "none"
    background: Annotated[str, one_of("none", "first", "last")] = "none"
    powers: Annotated[tuple[float, ...], several(_positive, 2)] = (1.0, 1.0)
    """The exponents of the objectness and of the class score, in their product."""

    confidence_threshold: Fraction = 0.25
    max_boxes_pre_nms: Count = 30000
    use_multi_label: Flag = False
    input_size: InputSize = None

    @classmethod
    def of(cls, family: str, num_classes: int | None = None, **changes: Any) -> Self:
        """A family's decoder, with any of its parameters changed."""
        settings = {**FAMILIES[checked("family", family, one_of(*FAMILIES))], **changes}
        if num_classes is not None:
            settings["num_classes"] = num_classes
        if "num_classes" not in settings:
            raise ValueError(f"the {family} family needs num_classes")
        return cls(**settings)

    def __post_init__(self) -> None:
        parts = " ".join(self.outputs).split()
        if unknown := [part for part in parts if part not in _PARTS]:
            raise ValueError(f"outputs has no part {unknown[0]!r}; there are {', '.join(_PARTS)}")
        scoring = sorted(x for x in parts if x in ("classes", "objectness", "score", "label"))
        is_softmax, levels = self.activation == "softmax", self.anchor_sizes or ()
        rules = {
            "outputs must name the box once": parts.count("box") == 1,
            "outputs must name classes, objectness and classes, or score and label": scoring
            in (["classes"], ["classes", "objectness"], ["label", "score"]),
            "keypoints in outputs and num_keypoints go together": parts.count("keypoints")
            == bool(self.num_keypoints),
            "a softmax is over the classes and a background": not is_softmax
            or (scoring == ["classes"] and self.background != "none"),
            "a label gives one class a box, so there is no use_multi_label": "label" not in parts
            or not self.use_multi_label,
            "anchor_sizes needs a level for each of the strides": not (levels and self.strides)
            or len(levels) == len(self.strides or ()),
        }
        if broken := [rule for rule, holds in rules.items() if not holds]:
            raise ValueError(f"decode_head: {broken[0]}")

    def width_of(self, output: str) -> int:
        """How many values an entry of `outputs` has for each anchor."""
        widths = {
            "box": 4 * self.bins,
            "classes": self.num_classes + (self.background != "none"),
            "keypoints": 2 * self.num_keypoints,
            "prior": 4,
        }
        return 0 if output == "unused" else sum(widths.get(part, 1) for part in output.split())

    @cached_property
    def columns(self) -> dict[str, slice]:
        """Where each part lies in the table."""
        columns, start = {}, 0
        for part in " ".join(filter(self.width_of, self.outputs)).split():
            columns[part] = slice(start, start := start + (self.width_of(part) or 1))
        return columns

    @cached_property
    def width(self) -> int:
        return sum(map(self.width_of, self.outputs))

    def table(self, *outputs: Array) -> Array:
        widths = list(map(self.width_of, self.outputs))
        if (rows := arrange(outputs, widths, self._per_cell)) is None:
            kinds = (f"{x} ({n})" for x, n in zip(self.outputs, widths, strict=True))
            raise ValueError(
                f"decode_head reads {' and '.join(kinds)}, in one tensor or one for each level, "
                f"but the model gives {', '.join(str(x.shape) for x in outputs)}; "
                "correct outputs or num_classes"
            )
        return rows

    @cached_property
    def factors(self) -> tuple[range, ...]:
        spans = [self.columns[x] for x in ("objectness", "score", "classes") if x in self.columns]
        *others, last = (range(span.start, span.stop) for span in spans)
        if "classes" in self.columns and self.background != "none":
            last = last[1:] if self.background == "first" else last[:-1]
        return *others, last

    def score(self, *factors: Array) -> Array:
        shares = map(sigmoid, factors) if self.activation == "sigmoid" else factors
        if self.powers != (1, 1):
            powers = self.powers[-len(factors) :]
            shares = tuple(np.maximum(x, 0) ** y for x, y in zip(shares, powers, strict=True))
        return super().score(*shares)

    @cached_property
    def rival_column(self) -> int | None:
        if self.activation != "softmax":
            return None
        classes = self.factors[-1]
        return classes.start - 1 if self.background == "first" else classes.stop

    @cached_property
    def label_column(self) -> int | None:
        return self.columns["label"].start if "label" in self.columns else None

    @property
    def extra_columns(self) -> int:
        return 3 * self.num_keypoints

    @property
    def keypoint_cols(self) -> tuple[int, ...]:
        return tuple(range(6, 6 + self.extra_columns, 3))

    def coordinates(self, rows: Array, anchors: Array, count: int) -> Array:
        boxes = rows[:, self.columns["box"]]
        boxes = expectation(boxes, self.bins) if self.bins > 1 else boxes
        points = rows[:, self.columns.get("keypoints", slice(0))]
        points = points.reshape(len(rows), self.num_keypoints, 2)
        if self.y_first:
            boxes, points = boxes[:, [1, 0, 3, 2]], points[..., ::-1]
        if self.coding in FINISHED:
            scale = np.array(self._size() if self.normalized else (1, 1), np.float32)
            boxes, points = FINISHED[self.coding](boxes) * np.tile(scale, 2), points * scale
        else:
            own, variances = self._anchors(rows, anchors, count), np.float32(self.variances)  # type: ignore[arg-type]
            boxes = ANCHORED[self.coding](boxes * variances.repeat(2), own, self._size())
            points = own.centres[:, None] + points * self.variances[0] * own.sizes[:, None]
        found = np.ones((len(rows), 4 + self.extra_columns), np.float32)
        found[:, :4], found[:, 4::3], found[:, 5::3] = boxes, points[..., 0], points[..., 1]
        return found

    @cached_property
    def _per_cell(self) -> set[int]:
        return {len(level) // 2 for level in self.anchor_sizes or ()} or {self.anchors_per_cell}

    def _size(self) -> Extent:
        if not (size := self.model_size()):
            raise ValueError(
                "decode_head needs the size of the model's input; pass input_size=(width, height)"
            )
        return size

    def _anchors(self, rows: Array, chosen: Array, count: int) -> Anchors:
        size, sizes = self._size(), self.anchor_sizes
        if "prior" in self.columns:
            return from_priors(rows[:, self.columns["prior"]], size)
        if self.priors is not None:
            if len(self.priors) != count:
                raise ValueError(
                    f"the model has {count} anchors, but there are {len(self.priors)} priors"
                )
            return from_priors(self.priors[chosen], size)
        strides = self.strides or find_strides(size, count / max(self._per_cell)) or ()
        per_cell = [len(x) // 2 for x in sizes] if sizes else [self.anchors_per_cell] * len(strides)
        counts = [n * count_cells(size, [x]) for n, x in zip(per_cell, strides, strict=False)]
        if not strides or len(per_cell) != len(strides) or sum(counts) != count:
            raise ValueError(
                f"{count} anchors don't fill the grids of a {size[0]}x{size[1]} input; correct "
                "input_size, strides, anchor_sizes or anchors_per_cell, or pass priors"
            )
        return grid(size, strides, offset=self.cell_offset, per_cell=per_cell[0], sizes=sizes)[
            chosen
        ]
