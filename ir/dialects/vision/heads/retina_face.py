"""`decode_head`'s RetinaFace family, with Voyager's parameters and rows."""

from collections.abc import Mapping
from typing import Annotated, Any

import numpy as np

from axfuse.ir.dialects.vision.decoding import Decoder
from axfuse.ir.dialects.vision.heads.head import DecodeHead
from axfuse.ir.dialects.vision.resizing import Side
from axfuse.ir.parameters import Flag, Fraction, optional
from axfuse.ir.types import Array


def _priors(cfg: Any) -> dict[str, Any]:
    """A trainer's whole table may be given. Only these entries bear on decoding."""
    if not isinstance(cfg, Mapping) or cfg.get("clip"):
        raise ValueError("must be a dict of min_sizes, steps and variance, without clip")
    return {key: cfg[key] for key in ("min_sizes", "steps", "variance") if key in cfg}


class DecodeRetinaFace(Decoder, wire_name="decode_retina_face"):
    """Takes boxes, probabilities and landmarks in any order. Landmarks add five `x y` pairs."""

    model_width: Side = 640
    model_height: Side = 640
    confidence_threshold: Fraction = 0.2
    cfg: Annotated[dict[str, Any] | None, optional(_priors)] = None
    with_landmarks: Flag = False

    def __post_init__(self) -> None:
        cfg, names = self.cfg or {}, {"steps": "strides", "variance": "variances"}
        changes = {names[key]: cfg[key] for key in names.keys() & cfg.keys()}
        if "min_sizes" in cfg:
            changes["anchor_sizes"] = [np.repeat(level, 2) for level in cfg["min_sizes"]]
        size = self.model_width, self.model_height
        self._head = DecodeHead.of("retinaface", input_size=size, **changes)

    @property
    def width(self) -> int:
        return self._head.width

    @property
    def factors(self) -> tuple[range, ...]:
        return self._head.factors

    @property
    def extra_columns(self) -> int:
        return 2 * self._head.num_keypoints * self.with_landmarks

    @property
    def keypoint_cols(self) -> tuple[int, ...]:
        return tuple(range(6, 6 + self.extra_columns, 2))

    def coordinates(self, rows: Array, anchors: Array, count: int) -> Array:
        found = self._head.coordinates(rows, anchors, count)
        return np.delete(found, slice(6, None, 3), axis=1)[:, : 4 + self.extra_columns]

    def table(self, *outputs: Array) -> Array:
        return self._head.table(*outputs)
