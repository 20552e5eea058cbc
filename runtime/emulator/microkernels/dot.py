"""Each instruction set's dot product within a 32-bit lane."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from axfuse.runtime.jit import Isa, Value


@dataclass(frozen=True)
class Dot:
    """Multiplies the activations and weights that fill a lane, and adds them without saturating."""

    activation: type[np.integer]
    weight: type[np.integer]
    instruction: Callable[[Value, Value, Value], Value]

    @property
    def group(self) -> int:
        """How many products a lane sums."""
        return 4 // np.dtype(self.weight).itemsize

    @property
    def shift(self) -> int:
        """The offset that brings int8 values into the activation type's range."""
        return 128 if self.activation is np.uint8 else 0

    def __call__(self, total: Value, activations: Value, weights: Value) -> Value:
        """All three are int32 vectors."""
        return self.instruction(total, activations, weights)


def _vpdpbusd(total: Value, x: Value, w: Value) -> Value:
    return total.function.intrinsic("llvm.x86.avx512.vpdpbusd.512", np.int32, 16, total, x, w)


def _vpmaddwd(total: Value, x: Value, w: Value) -> Value:
    name = {8: "llvm.x86.avx2.pmadd.wd", 16: "llvm.x86.avx512.pmaddw.d.512"}[total.lanes]
    operands = x.view(np.int16), w.view(np.int16)
    return total + total.function.intrinsic(name, np.int32, total.lanes, *operands)


def _sdot(total: Value, x: Value, w: Value) -> Value:
    operands = total, w.view(np.int8), x.view(np.int8)
    return total.function.intrinsic("llvm.aarch64.neon.sdot.v4i32.v16i8", np.int32, 4, *operands)


def _portable(total: Value, x: Value, w: Value) -> Value:
    x, w = x.view(np.int16), w.view(np.int16)
    products = x.astype(np.int32) * w.astype(np.int32)
    even, odd = (products.shuffle(range(i, products.lanes, 2)) for i in (0, 1))
    return total + (even + odd)


DOTS = {
    "avx512vnni": Dot(np.uint8, np.int8, _vpdpbusd),
    # Without VNNI, the multiply of bytes saturates, so its operands are widened.
    "avx512": Dot(np.int16, np.int16, _vpmaddwd),
    "avx2": Dot(np.int16, np.int16, _vpmaddwd),
    "neondot": Dot(np.int8, np.int8, _sdot),
    "generic": Dot(np.int16, np.int16, _portable),
}


def dot_of(isa: Isa) -> Dot:
    return DOTS[isa.name]


def with_16_bit_dot(isa: Isa) -> Isa:
    """The same vectors and registers, under the name whose dot product takes int16 operands."""
    if dot_of(isa).weight is np.int16:
        return isa
    return replace(isa, name="avx512" if isa.name == "avx512vnni" else "generic")
