"""The steps to and from the device, with no array in between."""

from axfuse.ir.device.boundary import Depad, Dequantize, Pad, Quantize, Transfer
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
