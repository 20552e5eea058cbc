"""The way to the device and back: quantize, pad, the segment itself, depad, dequantize."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from axfuse.ir.dialects.device.catalog import LAYERS
from axfuse.ir.dialects.device.layers import Conv
from axfuse.ir.graph import Builder, Graph, Value
from axfuse.ir.interpreter import as_result, evaluate
from axfuse.ir.operator import Primitive
from axfuse.ir.types import (
    CODE_DTYPES,
    INT8,
    Array,
    Codes,
    Padding,
    Quantization,
    TensorType,
    code_range,
)
from axfuse.ir.verifier import verify


@dataclass(frozen=True, eq=False)
class TensorInfo:
    """A buffer that the device reads or writes: int8 or int16, NHWC, and `shape` with its padding.

    `scale` and `zero_point` are numbers, or arrays with one entry for each unpadded channel.
    Padding holds the zero point; padding channels hold that of the first channel.
    """

    name: str
    shape: tuple[int, ...]
    padding: Padding
    scale: float | NDArray[np.float32]
    zero_point: int | Codes
    dtype: np.dtype[Any] = INT8

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", np.dtype(self.dtype))

    @cached_property
    def unpadded_shape(self) -> tuple[int, ...]:
        return tuple(size - sum(pads) for size, pads in zip(self.shape, self.padding, strict=True))

    @cached_property
    def interior(self) -> tuple[slice, ...]:
        """The index that takes the padding off a buffer."""
        axes = zip(self.shape, self.padding, strict=True)
        return tuple(slice(before, size - after) for size, (before, after) in axes)

    @cached_property
    def quantization(self) -> Quantization:
        channels = self.unpadded_shape[3]
        return Quantization(
            np.full(channels, self.scale, np.float32),
            np.full(channels, self.zero_point, self.dtype),
        )

    @cached_property
    def blank_pixel(self) -> Codes:
        """What a pixel of padding holds, in each padded channel."""
        zero_point = self.quantization.zero_point
        return np.pad(zero_point, self.padding[3], constant_values=zero_point[0])

    @property
    def padded_type(self) -> TensorType:
        return TensorType(self.dtype, self.shape, "NHWC", "", self.quantization, self.padding)

    @property
    def unpadded_type(self) -> TensorType:
        return TensorType(self.dtype, self.unpadded_shape, "NHWC", "", self.quantization)

    @property
    def float_type(self) -> TensorType:
        batch, height, width, channels = self.unpadded_shape
        return TensorType(np.dtype(np.float32), (batch, channels, height, width), "NCHW")

    def blank(self) -> Codes:
        """A new buffer that is all padding."""
        buffer = np.empty(self.shape, self.dtype)
        buffer[...] = np.tile(self.blank_pixel, (self.shape[2], 1))
        return buffer

    def pad(self, codes: Array) -> Codes:
        buffer = self.blank()
        buffer[self.interior] = codes
        return buffer

    def __repr__(self) -> str:
        return f"<{self.name!r} {self.padded_type}>"


class Transfer(Primitive):
    """A step between one of the device's buffers and its float NCHW tensor."""

    info: TensorInfo = field(repr=False)


class Quantize(Transfer):
    def __call__(self, x: Array) -> Array:
        if x.shape != self.info.float_type.shape:  # Padding would broadcast it in silence.
            raise ValueError(f"tensor {self.info.name!r} is {x.shape}, not {self.info.float_type}")
        if np.isnan(x).any():
            raise ValueError(
                f"tensor {self.info.name!r} holds NaN, which {self.info.dtype} cannot represent"
            )
        return self.info.quantization.quantize(x.transpose(0, 2, 3, 1))

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        _expect(x, self.info.float_type)
        return (self.info.unpadded_type,)


class Pad(Transfer):
    def __call__(self, codes: Array) -> Array:
        return self.info.pad(codes)

    def infer(self, codes: TensorType) -> tuple[TensorType, ...]:
        _expect(codes, self.info.unpadded_type)
        return (self.info.padded_type,)


class Depad(Transfer):
    def __call__(self, buffer: Array) -> Array:
        return buffer[self.info.interior]

    def infer(self, buffer: TensorType) -> tuple[TensorType, ...]:
        _expect(buffer, self.info.padded_type)
        return (self.info.unpadded_type,)


class Dequantize(Transfer):
    def __call__(self, codes: Array) -> Array:
        return np.ascontiguousarray(self.info.quantization.dequantize(codes).transpose(0, 3, 1, 2))

    def infer(self, codes: TensorType) -> tuple[TensorType, ...]:
        _expect(codes, self.info.unpadded_type)
        return (self.info.float_type,)


class Segment(Primitive):
    """What a back end runs. Each kind has `inputs`, `outputs`, and the name of its `backend`."""

    binding: Any = field(default=None, init=False, repr=False)
    """Set by the runtime to schedule this segment. It is no parameter, so it is never stored."""

    if TYPE_CHECKING:  # Not fields, so that each kind declares its own, in its own order.

        @property
        def inputs(self) -> tuple[TensorInfo, ...]: ...
        @property
        def outputs(self) -> tuple[TensorInfo, ...]: ...
        @property
        def backend(self) -> str: ...

    def infer(self, *buffers: TensorType) -> tuple[TensorType, ...]:
        for buffer, info in zip(buffers, self.inputs, strict=True):
            _expect(buffer, info.padded_type)
        return tuple(info.padded_type for info in self.outputs)


class DeviceSegment(Segment):
    """One run of the device: padded buffers in, padded buffers out.

    `program` is a graph of layers over the unpadded tensors. It is checked here, so a segment
    that exists is safe to generate code from.
    """

    program: Graph
    inputs: tuple[TensorInfo, ...] = field(repr=False)
    outputs: tuple[TensorInfo, ...] = field(repr=False)

    backend = "emulator"

    def __post_init__(self) -> None:
        program = self.program
        if not all(type(node.operator) in LAYERS for node in program.nodes):
            raise ValueError("a device program holds only device layers")
        if any(x.type.dtype is None or not x.type.is_static for x in program.producers):
            raise ValueError("every tensor of a device program needs a dtype and a fixed shape")
        verify(program)
        for values, infos in ((program.inputs, self.inputs), (program.outputs, self.outputs)):
            if len(values) != len(infos) or not values:
                raise ValueError(f"{len(infos)} buffers are described for {len(values)} tensors")
            for value, info in zip(values, infos, strict=True):
                check_buffer(info)
                if not value.type.agrees_with(info.unpadded_type):
                    raise ValueError(
                        f"buffer {info.name!r} holds {info.unpadded_type}, not {value.type}"
                    )
        if len({info.shape[0] for info in self.inputs}) != 1:
            raise ValueError("a segment's inputs must have one batch size")
        if any(x.type.dims[0] != self.inputs[0].shape[0] for x in program.producers):
            raise ValueError("a constant must have the batch size of the segment's inputs")

    @property
    def has_int16(self) -> bool:
        """Whether any tensor or weight is wider than int8."""
        program = self.program
        return any(x.type.dtype != INT8 for x in (*program.inputs, *program.producers)) or any(
            isinstance(node.operator, Conv) and node.operator.is_wide for node in program.nodes
        )

    def __call__(self, *buffers: Array) -> Any:
        """The NumPy reference emulator."""
        inputs = [x[info.interior] for x, info in zip(buffers, self.inputs, strict=True)]
        outputs = zip(evaluate(self.program, *inputs), self.outputs, strict=True)
        return as_result([info.pad(codes) for codes, info in outputs])


def add_segment(builder: Builder, segment: Segment, inputs: Sequence[Value]) -> list[Value]:
    """Append the whole way from float inputs to float results."""
    buffers = [
        builder.add(Pad(info), builder.add(Quantize(info), value))
        for info, value in zip(segment.inputs, inputs, strict=True)
    ]
    results = zip(segment.outputs, builder.node(segment, *buffers).outputs, strict=True)
    return [builder.add(Dequantize(info), builder.add(Depad(info), x)) for info, x in results]


def _expect(given: TensorType, expected: TensorType) -> None:
    if not given.agrees_with(expected):
        raise ValueError(f"expected {expected}, not {given}")


def check_buffer(info: TensorInfo) -> None:
    if len(info.shape) != 4 or np.shape(info.padding) != (4, 2) or np.min(info.padding) < 0:
        raise ValueError(f"buffer {info.name!r} needs four axes, each padded by zero or more")
    if any(info.padding[0]):
        raise ValueError(f"buffer {info.name!r} has padding on its batch axis")
    if min(info.unpadded_shape) < 1:
        raise ValueError(f"buffer {info.name!r} holds {info.unpadded_shape}, which is empty")
    if {np.shape(info.scale), np.shape(info.zero_point)} - {(), info.unpadded_shape[3:]}:
        raise ValueError(f"buffer {info.name!r} needs one scale and zero point, or one per channel")
    with np.errstate(over="ignore"):
        scale = np.asarray(info.scale, np.float32)
    if not np.all(np.isfinite(scale) & (scale > 0)):
        raise ValueError(f"buffer {info.name!r} has a scale that is not finite and positive")
    if info.dtype not in CODE_DTYPES:
        raise ValueError(f"buffer {info.name!r} must be int8 or int16, not {info.dtype}")
    lowest, highest = code_range(info.dtype)
    if np.min(info.zero_point) < lowest or np.max(info.zero_point) > highest:
        raise ValueError(f"buffer {info.name!r} has a zero point outside {info.dtype}")
