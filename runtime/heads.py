"""The parts that `op.decode_head` is made of, for decoders of your own."""

from axfuse.ir.dialects.vision.heads.anchors import Anchors, find_strides, from_priors, grid
from axfuse.ir.dialects.vision.heads.codings import corners, expectation, sigmoid
from axfuse.ir.dialects.vision.heads.families import FAMILIES

__all__ = [
    "FAMILIES",
    "Anchors",
    "corners",
    "expectation",
    "find_strides",
    "from_priors",
    "grid",
    "sigmoid",
]
