"""The one primitive that differs between CPUs: a dot product within each 32-bit lane."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from axfuse.runtime.jit.isa import Isa
from axfuse.runtime.jit.values import Value


@dataclass(frozen=True)
class Dot:
    """Multiplies the activations and weights that fill a lane, and adds them to an int32.

    Nothing saturates. `instruction` does it on CPUs with `feature`, and plain IR anywhere else.
    """

    activation: type[np.integer]
    weight: type[np.integer]
    feature: str = ""
    instruction: Callable[[Value, Value, Value], Value] | None = None

    @property
    def group(self) -> int:
        """How many products a lane sums."""
        return 4 // np.dtype(self.weight).itemsize

    @property
    def shift(self) -> int:
        """What is added to int8 codes to make them activations."""
        return 128 if self.activation is np.uint8 else 0

    def __call__(self, total: Value, activations: Value, weights: Value) -> Value:
        """All three are int32 vectors."""
        if self.instruction and self.feature in total.function.isa.features:
            return self.instruction(total, activations, weights)
        x, w = activations.view(self.activation), weights.view(self.weight)
        products = x.astype(np.int32) * w.astype(np.int32)
        places = (range(i, products.lanes, self.group) for i in range(self.group))
        return total + reduce(lambda a, b: a + b, map(products.shuffle, places))


def _vpdpbusd(total: Value, x: Value, w: Value) -> Value:
    return total.function.intrinsic("llvm.x86.avx512.vpdpbusd.512", np.int32, 16, total, x, w)


def _vpmaddwd(total: Value, x: Value, w: Value) -> Value:
    name = {8: "llvm.x86.avx2.pmadd.wd", 16: "llvm.x86.avx512.pmaddw.d.512"}[total.lanes]
    operands = x.view(np.int16), w.view(np.int16)
    return total + total.function.intrinsic(name, np.int32, total.lanes, *operands)


def _sdot(total: Value, x: Value, w: Value) -> Value:
    operands = total, w.view(np.int8), x.view(np.int8)
    return total.function.intrinsic("llvm.aarch64.neon.sdot.v4i32.v16i8", np.int32, 4, *operands)


_DOTS = {
    "avx512vnni": Dot(np.uint8, np.int8, "avx512vnni", _vpdpbusd),
    # Without VNNI, the multiply of bytes saturates, so its operands are widened.
    "avx512": Dot(np.int16, np.int16, "avx512bw", _vpmaddwd),
    "avx2": Dot(np.int16, np.int16, "avx2", _vpmaddwd),
    "neondot": Dot(np.int8, np.int8, "dotprod", _sdot),
    "generic": Dot(np.int16, np.int16),
}


def dot_of(isa: Isa) -> Dot:
    return _DOTS[isa.name]
