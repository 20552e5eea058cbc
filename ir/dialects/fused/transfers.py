"""Transfers to and from the device, fused so that they need no intermediate array."""

from dataclasses import field

from axfuse.ir.dialects.device.boundary import (
    Depad,
    Dequantize,
    Pad,
    Quantize,
    TensorInfo,
    Transfer,
)
from axfuse.ir.types import Array, TensorType


class QuantizePad(Transfer):
    def __call__(self, x: Array) -> Array:
        return Pad(self.info)(Quantize(self.info)(x))

    def infer(self, x: TensorType) -> tuple[TensorType, ...]:
        return Pad(self.info).infer(*Quantize(self.info).infer(x))


class DepadDequantize(Transfer):
    def __call__(self, buffer: Array) -> Array:
        return Dequantize(self.info)(Depad(self.info)(buffer))

    def infer(self, buffer: TensorType) -> tuple[TensorType, ...]:
        return Dequantize(self.info).infer(*Depad(self.info).infer(buffer))


class Repad(Transfer):
    """Hands one segment's codes to another, whose buffer is `info`."""

    source: TensorInfo = field(repr=False)

    def __call__(self, buffer: Array) -> Array:
        return self.info.pad(buffer[self.source.interior])

    def infer(self, buffer: TensorType) -> tuple[TensorType, ...]:
        return QuantizePad(self.info).infer(*DepadDequantize(self.source).infer(buffer))
