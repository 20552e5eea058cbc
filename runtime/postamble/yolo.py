"""The postamble of Ultralytics' anchor-free detectors, with their pose and segmentation heads."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, chain, pairwise, permutations, product
from typing import Annotated, Any

import numpy as np

from axfuse.ir.dialects.tensor.spatial import Conv
from axfuse.ir.operator import Operator
from axfuse.ir.parameters import Count, whole
from axfuse.ir.types import Array
from axfuse.runtime.postamble.built_in import BuiltInKernel, softmax


@dataclass(frozen=True, eq=False)
class _Level:
    """One pyramid level. Concatenated in any of `orders`, its tensors' channels fit the fields."""

    orders: list[tuple[int, ...]]
    stride: int
    cells: Array
    """2 x anchors: each cell's column and row."""


class UltralyticsYoloPostamble(BuiltInKernel):
    """Gives a column for each anchor: centre, size, scores, mask coefficients and keypoints.

    Mask prototypes, if the device gives them, are a second result. A grid's tensors that have
    equal channel counts are read in the order boxes, classes, mask coefficients, keypoints.
    """

    num_classes: Count
    dfl_bins: Count = 16
    num_keypoints: Annotated[int, whole(0)] = 0
    num_mask_coeffs: Annotated[int, whole(0)] = 0
    _distances: Array | None = field(default=None, kw_only=True, repr=False)
    """The distance of each DFL bin, if the model gives them; else 0, 1, 2 and so on."""

    def __post_init__(self) -> None:
        grids: dict[tuple[int, ...], list[int]] = defaultdict(list)
        for index, info in enumerate(self.output_infos):
            grids[info.unpadded_shape[1:3]].append(index)
        groups = [grids[size] for size in sorted(grids, reverse=True)]
        finest = [self._channels(index) for group in groups[:1] for index in group]
        self._prototypes = groups.pop(0) if finest == [self.num_mask_coeffs] else []
        if not groups or len({info.shape[0] for info in self.output_infos}) != 1:
            raise self.shape_error("box and class tensors of one batch size")
        fields = [4 * self.dfl_bins, self.num_classes, self.num_mask_coeffs]
        # A keypoint is x, y and a visibility, which some models leave out.
        flat = sum(map(self._channels, groups[0])) == sum(fields) + 2 * self.num_keypoints
        self._keypoint_size = 2 if flat else 3
        self._fields = [*fields, self._keypoint_size * self.num_keypoints]
        self._levels = [self._level(group) for group in groups]
        super().__post_init__()

    def read_constants(self, operators: Sequence[Operator]) -> None:
        # The DFL distances are a convolution's weights, which a user's pass may have rounded.
        for operator in operators:
            if isinstance(operator, Conv) and operator.weight.shape == (1, self.dfl_bins, 1, 1):
                self._distances = operator.weight.ravel()

    def input_orders(self) -> Iterator[tuple[int, ...]]:
        for choice in product(*(level.orders for level in self._levels)):
            yield (*chain(*choice), *self._prototypes)

    def __call__(self, *buffers: Array) -> Any:
        tensors = self.dequantized(buffers)
        ends = [0, *accumulate(level.cells.shape[1] for level in self._levels)]
        rows = [4, *self._fields[1:]]
        result = np.empty((len(tensors[0]), sum(rows), ends[-1]), np.float32)
        for level, (start, stop) in zip(self._levels, pairwise(ends), strict=True):
            sides, logits, coefficients, points = self._split([tensors[i] for i in level.orders[0]])
            boxes, scores, masks, keypoints = np.split(
                result[..., start:stop], np.cumsum(rows[:-1]), axis=1
            )
            boxes[...] = self._boxes(sides, level)
            _sigmoid(logits, out=scores)
            masks[...] = coefficients
            keypoints[...] = self._keypoints(points, level)
        return (result, tensors[self._prototypes[0]]) if self._prototypes else result

    def _channels(self, index: int) -> int:
        return self.output_infos[index].unpadded_shape[3]

    def _level(self, group: list[int]) -> _Level:
        _, height, width, _ = self.output_infos[group[0]].unpadded_shape
        candidates = permutations(group) if len(group) <= len(self._fields) else ()
        if not (orders := [order for order in candidates if self._holds_fields(order)]):
            sides, classes, masks, points = self._fields
            raise self.shape_error(
                f"on each grid {sides} channels for dfl_bins={self.dfl_bins}, {classes} for "
                f"num_classes, {masks} for num_mask_coeffs and {points} for num_keypoints"
            )
        stride = self.model_width // width
        if (stride * width, stride * height) != (self.model_width, self.model_height):
            size = f"{self.model_width}x{self.model_height}"
            raise self.shape_error(f"grids that divide the {size} input into square cells")
        cells = np.indices((height, width), np.float32)[::-1].reshape(2, -1)
        return _Level(orders, stride, cells)

    def _holds_fields(self, order: tuple[int, ...]) -> bool:
        """Whether each tensor is one field, or several that the model has joined."""
        ends, borders = list(accumulate(map(self._channels, order))), list(accumulate(self._fields))
        return ends[-1] == borders[-1] and set(ends) <= set(borders)

    def _split(self, tensors: list[Array]) -> list[Array]:
        """A level's fields, each batch x channels x anchors."""
        pending = [x.reshape(*x.shape[:2], -1) for x in tensors]
        fields, rest = [], pending.pop(0)
        for channels in self._fields:
            if channels > rest.shape[1]:
                rest = pending.pop(0)
            fields.append(rest[:, :channels])
            rest = rest[:, channels:]
        return fields

    def _boxes(self, sides: Array, level: _Level) -> Array:
        if self.dfl_bins > 1:  # With one bin, the head gives the distances themselves.
            probabilities = softmax(sides.reshape(len(sides), 4, self.dfl_bins, -1), axis=2)
            distances = np.arange(self.dfl_bins) if self._distances is None else self._distances
            sides = np.einsum("nsba,b->nsa", probabilities, distances.astype(np.float32))
        centres = level.cells + 0.5
        low, high = centres - sides[:, :2], centres + sides[:, 2:]
        return np.concatenate([(low + high) / 2, high - low], axis=1) * level.stride

    def _keypoints(self, points: Array, level: _Level) -> Array:
        batch, _, anchors = points.shape
        each = points.reshape(batch, self.num_keypoints, self._keypoint_size, anchors)
        each[:, :, :2] = (2 * each[:, :, :2] + level.cells) * level.stride
        _sigmoid(each[:, :, 2:], out=each[:, :, 2:])
        return each.reshape(points.shape)


def _sigmoid(logits: Array, out: Array) -> None:
    """Overwrites `logits`."""
    with np.errstate(over="ignore"):
        np.exp(np.negative(logits, out=logits), out=logits)
    logits += 1
    np.divide(1, logits, out=out)
