"""Strategies for what a pipeline is called with."""

import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp
from numpy.typing import DTypeLike
from onnx import ModelProto

from axfuse.ir.dialects.onnx.reader import from_onnx
from axfuse.ir.dialects.pipeline.signature import Bind
from axfuse.ir.dialects.vision.color import ColorConvert
from axfuse.ir.dialects.vision.color_formats import CHANNELS, YUV
from axfuse.ir.dialects.vision.geometry import ImageOperator
from axfuse.ir.dialects.vision.image import Image
from axfuse.ir.operator import Operator
from axfuse.ir.types import Array, TensorType
from axfuse.runtime.models import CompiledModel
from axfuse.runtime.pipeline.base import Pipeline
from axfuse.runtime.pipeline.structure import Seq

Subject: TypeAlias = Operator | ModelProto
Shape: TypeAlias = tuple[int, ...]

# Larger tensors are noise from one seed: drawing each element would be slow, and mostly constant.
_MOST_DRAWN_ELEMENTS = 64
_MEMORY_ORDERS: dict[str, Callable[[Array], Array]] = {
    "contiguous": lambda x: x,
    "cropped": lambda x: np.pad(x, [(1, 2), (3, 1), (0, 0)][: x.ndim])[1:-2, 3:-1],
    "every other column": lambda x: x.repeat(2, axis=1)[:, ::2],
    "upside down": lambda x: x[::-1].copy()[::-1],
    "last axis reversed": lambda x: x[..., ::-1].copy()[..., ::-1],
    "by columns": np.asfortranarray,
}

seeds = st.integers(0, 2**16)


@st.composite
def images(
    draw: st.DrawFn, colors: Sequence[str] = ("RGB", "BGR"), min_side: int = 1, max_side: int = 64
) -> Image:
    """uint8 images that carry one of `colors`, some of them strided or flipped in memory."""
    color = draw(st.sampled_from([colors] if isinstance(colors, str) else colors)).upper()
    if color not in CHANNELS:
        raise ValueError(f"unknown colour format {color!r}; use one of {', '.join(CHANNELS)}")
    unit = 2 if color in YUV else 1
    sides = st.integers(-(-min_side // unit), max_side // unit).map(lambda x: x * unit)
    height, width = draw(sides), draw(sides)
    shape: Shape = (height * YUV.get(color, 2) // 2, width)
    if CHANNELS[color] > 1 or (color == "GRAY" and draw(st.booleans())):
        shape += (CHANNELS[color],)
    pixels = np.random.default_rng(draw(seeds)).integers(0, 256, shape, np.uint8)
    arrange = _MEMORY_ORDERS[draw(st.sampled_from(list(_MEMORY_ORDERS)))]
    return Image.from_array(arrange(pixels), color)


@st.composite
def tensors(
    draw: st.DrawFn,
    shape: Sequence[int] | st.SearchStrategy[Shape] | None = None,
    dtype: DTypeLike = np.float32,
    low: float = -100,
    high: float = 100,
) -> Array:
    """Finite values from `low` to `high`, as far as `dtype` reaches. By default, small shapes."""
    shape = hnp.array_shapes(max_dims=4, max_side=5) if shape is None else shape
    shape = draw(shape) if isinstance(shape, st.SearchStrategy) else tuple(shape)
    dtype = np.dtype(dtype)
    if dtype.kind == "f":
        low, high = np.array([low, high], dtype).tolist()
    elif dtype.kind == "b":
        low, high = 0, 1
    else:
        limits = np.iinfo(dtype.name)
        low, high = math.ceil(max(low, limits.min)), math.floor(min(high, limits.max))
    if math.prod(shape) <= _MOST_DRAWN_ELEMENTS and not draw(st.booleans()):
        elements = hnp.from_dtype(dtype, min_value=low, max_value=high)
        return np.asarray(draw(hnp.arrays(dtype, shape, elements=elements)))
    random = np.random.default_rng(draw(seeds))
    if dtype.kind != "f":
        return np.asarray(random.integers(int(low), int(high), shape, endpoint=True), dtype)
    # Small magnitudes are where most functions bend.
    scale = draw(st.sampled_from([1, 0.1, 0.01])) if low <= 0 <= high else 1
    return np.asarray(scale * random.uniform(low, high, shape), dtype)


def inputs_for(subject: Subject) -> st.SearchStrategy[Array | tuple[Array, ...]]:
    """What a pipeline or ONNX model takes, going by its first step; else `tensors()`."""
    graph = as_pipeline(subject).graph
    first = [node.operator for node in graph.readers[graph.inputs[0]]]
    match first:
        case [Bind(signature=signature), *_]:
            return st.tuples(*map(_tensors_of, signature.types))
        case [ColorConvert(), *_]:
            return images(tuple(CHANNELS))
        case [ImageOperator(), *_]:
            return images()
    return tensors()


def as_pipeline(subject: Subject) -> Pipeline:
    """An ONNX model lowers to its float operators, which compile-time passes match."""
    if isinstance(subject, ModelProto):
        return CompiledModel(from_onnx(subject))
    if not isinstance(subject, Operator):
        raise TypeError(f"expected a pipeline or an ONNX model, not {subject!r}; use op.seq(...)")
    return subject if isinstance(subject, Pipeline) else Seq(subject)


def _tensors_of(type: TensorType) -> st.SearchStrategy[Array]:
    sides = (st.integers(1, 8) if side is None else st.just(side) for side in type.shape or ())
    low, high = (0, 255) if type.dtype == np.uint8 else (-8, 8)
    return tensors(st.tuples(*sides), type.dtype or np.float32, low, high)
