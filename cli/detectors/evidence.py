"""Rules out a decoder by what a graph's tail does, and by what the model gives on photos.

Every anchor counts, and not only those on objects, so photos with no object serve too.
Each objection is to something that a trained model of that kind does not give.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from onnx import ModelProto

from axfuse.ir.dialects.vision.decoding import YoloDecoder
from axfuse.ir.dialects.vision.geometry import Extent
from axfuse.ir.dialects.vision.heads.codings import corners
from axfuse.ir.types import Array
from axfuse.runtime import op

_WEIGHTED = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_ROWS_PER_PHOTO = 1000
_MANY = 30
"""So many different rows don't share a property by chance."""


def tail_of(model: ModelProto) -> frozenset[str]:
    """The operators behind the last layers that have weights."""
    needed, kinds = {output.name for output in model.graph.output}, set()
    for node in reversed(model.graph.node):
        if node.op_type not in _WEIGHTED and needed.intersection(node.output):
            needed.update(node.input)
            kinds.add(node.op_type)
    return frozenset(kinds)


@dataclass(frozen=True)
class Trial:
    """One decoder, tried on the outputs for some photos."""

    decoder: op.Decoder
    samples: Sequence[Sequence[Array]]
    size: Extent
    tail: frozenset[str]
    is_named: bool
    """Names say how many classes there are, and so whether there is an objectness."""

    def objection(self) -> str | None:
        with np.errstate(all="ignore"):
            objections = self._to_tail(), self._to_scores(), self._to_boxes()
            return next((x for kind in objections for x in kind), None)

    @property
    def is_empty(self) -> bool:
        """A graph that ends in NMS may give no row to judge."""
        return not any(map(len, self._tables))

    @cached_property
    def _tables(self) -> list[Array]:
        count = self.decoder.count_tabled(len(self.samples[0]))
        return [
            self.decoder.table(*(x.astype(np.float32) for x in y[:count])) for y in self.samples
        ]

    @cached_property
    def _picks(self) -> list[Array]:
        """The anchors that are looked at: the best, and an even spread. Blank rows are padding."""
        picks = []
        for table in self._tables:
            best = np.argsort(-self.decoder.class_scores(table).max(axis=1))[:_MANY]
            rows = np.union1d(best, np.arange(0, len(table), len(table) // _ROWS_PER_PHOTO + 1))
            picks.append(rows[table[rows].any(axis=1)])
        return picks

    @cached_property
    def _rows(self) -> Array:
        return np.concatenate([x[y] for x, y in zip(self._tables, self._picks, strict=True)])

    @cached_property
    def _head(self) -> op.DecodeHead:
        """The decoder's scores and boxes in `decode_head`'s terms."""
        if isinstance(self.decoder, op.DecodeHead):
            return self.decoder
        assert isinstance(self.decoder, YoloDecoder)
        layout = self.decoder.format
        scores = (
            "score label" if layout.end_to_end else "objectness " * layout.objectness + "classes"
        )
        coding = "corners" if layout.end_to_end else "offsets" if layout.needs_grid else "centre"
        return op.decode_head((f"box {scores}",), self.decoder.num_classes, coding=coding)

    def _part(self, name: str) -> Array:
        return self._rows[:, self._head.columns.get(name, slice(0))]

    def _to_tail(self) -> Iterator[str]:
        selects = self.tail & {"NonMaxSuppression", "TopK"}
        if selects and self._head.coding not in ("corners", "centre"):
            yield f"the graph ends in {min(selects)}, so its rows are no longer the anchors"
        classes = self._part("classes")
        if classes.shape[1:] == (2,) and len(classes) and _is_whole(last := classes[:, -1]):
            is_varied = len(last) >= _MANY and last.max() == 1 and not self._part("objectness").size
            if selects or is_varied:
                yield "its last column holds class numbers, and no scores"

    def _to_scores(self) -> Iterator[str]:
        head, classes = self._head, self._part("classes")
        scores = np.hstack([self._part("objectness"), self._part("score"), classes])
        if not scores.size:
            return
        if head.activation == "none" and not _are_shares(scores):
            yield f"its scores lie in {scores.min():.3g}..{scores.max():.3g}, not in 0..1"
        if head.activation != "none" and _are_shares(scores):
            yield "its scores are probabilities already"
        if not _is_whole(labels := self._part("label")) or (labels >= head.num_classes).any():
            yield "its class column holds something other than its classes' numbers"
        if head.bins > 1 and _are_shares(self._part("box")[:, :1]):
            yield "a column of scores would be read as a box's"
        sum_to_one = classes.shape[1] > 1 and np.allclose(classes.sum(axis=1), 1, atol=0.02)
        if head.activation == "none" and head.background != "none" and not sum_to_one:
            yield "its scores don't sum to 1, as they would with a background"
        is_plain = head.background == "none" and not self._part("objectness").size
        if sum_to_one and is_plain and self.decoder is head:
            yield "its scores sum to 1, so one of them is a background"
        if classes.size and len(classes) >= _MANY:
            yield from self._to_background(classes)

    def _to_background(self, classes: Array) -> Iterator[str]:
        """Most anchors of any photo are on no object, and each kind of head says so its own way."""
        head, objectness = self._head, self._part("objectness")
        winners = classes.argmax(axis=1)
        if head.activation == "softmax":
            rival = 0 if head.background == "first" else classes.shape[1] - 1
            if np.mean(winners == rival) < 0.1 and np.mean(classes < 0) > 0.95:
                yield "none of its scores is a background's"
        elif head.activation == "sigmoid" and not objectness.size:
            if np.mean((winners == classes.shape[1] - 1) & (classes[:, -1] > 2)) > 0.5:
                yield "its last score is a background's"
        elif (
            self.decoder is not head
            and not self.is_named
            and len(self._tables[0]) > _ROWS_PER_PHOTO
        ):
            # Classes behind an objectness are never taught to be low on the background.
            best = classes.max(axis=1)
            if objectness.size and np.median(best) < 0.005 and (best > 0.5).any():
                if np.median(objectness[best > 0.5]) < 0.01:
                    yield "its fifth column is a class's score, and no objectness"
            elif not objectness.size and np.median(classes[:, 0]) < 0.005 < 0.05 < np.median(best):
                yield "its fifth column is an objectness, and no class's score"

    def _to_boxes(self) -> Iterator[str]:
        pairs = zip(self._tables, self._picks, strict=True)
        boxes = np.concatenate([self.decoder.coordinates(x[y], y, len(x))[:, :4] for x, y in pairs])
        if not len(boxes):
            return
        if self.decoder.box_format == "xywhr":
            boxes = corners(boxes[:, :2], boxes[:, 2:])
        side, coding, values = max(self.size), self._head.coding, self._part("box")
        found = self.decoder.class_scores(self._rows).max(axis=1) >= 0.25
        sizes, centres = boxes[:, 2:] - boxes[:, :2], (boxes[:, 2:] + boxes[:, :2]) / 2
        is_near = ((sizes < 8 * side) & (np.abs(centres - side / 2) < 1.5 * side)).all(axis=1)
        if is_near.mean() < 0.5 or (found.any() and is_near[found].mean() < 0.5):
            yield "its boxes would lie far outside the picture"
        is_tiny = (np.abs(boxes) < min(max(side / 8, 2), 8)).all(axis=1)
        if is_tiny.mean() > 0.95 and (not found.any() or is_tiny[found].mean() > 0.95):
            yield "its boxes would all lie in one corner"
        # A size comes from a sigmoid, an exponential or a sum of distances, so it is not negative.
        if (sizes >= 0).all(axis=1).mean() < (0.95 if coding == "centre" else 0.5):
            yield "its boxes would be inside out"
        if coding in ("centre", "offsets") and len(np.unique(values, axis=0)) >= _MANY:
            yield from _to_sizes(values, is_offset=coding == "offsets")


def _to_sizes(values: Array, is_offset: bool) -> Iterator[str]:
    """To many different rows of a centre and a size."""
    is_ordered = (values[:, 2:] >= values[:, :2]).all(axis=1)
    if is_ordered.mean() > 0.97 and np.mean(values >= 0) > 0.8:
        yield "its boxes are given by their corners"
    leads = values[:, 0] - values[:, 1:].max(axis=1)
    if np.allclose(values.sum(axis=1), 1, atol=0.02) or (is_offset and np.median(leads) > 1):
        yield "its boxes would be read from the scores of a background and three classes"


def _are_shares(values: Array) -> bool:
    """With room for the rounding of a quantized model."""
    return not ((values < -0.02) | (values > 1.02)).any()


def _is_whole(values: Array) -> bool:
    return bool((values == np.rint(values)).all())
