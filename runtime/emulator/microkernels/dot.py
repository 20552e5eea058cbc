"""Each instruction set's dot product within a 32-bit lane."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from axfuse.runtime.jit import Isa, Value


@dataclass(frozen=True)
class Dot:
    """Multiplies the activations and weights that fill a lane, and adds them."""

    activation: type[np.integer]
    weight: type[np.integer]
    instruction: Callable[[Value, Value, Value], Value]
    wider: str = ""
    """If it multiplies bytes, the name of the same CPU's dot product of int16, if it has one."""
    square: Callable[[Value, Value, Value], Value] | None = None
    """If the CPU has it, the product of matrices that a `SquareTile` takes."""
    narrower: str = ""
    """If it multiplies int16, the name of the same CPU's dot product of bytes, which saturates."""
    pairs: Callable[[Value, Value], Value] | None = None
    """If it saturates, its first step: each pair of products, summed and clamped to int16."""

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


def _vnni(name: str, total: Value, x: Value, w: Value) -> Value:
    intrinsic = f"llvm.x86.avx512.{name}.{32 * total.lanes}"  # It also stands for AVX-VNNI's.
    return total.function.intrinsic(intrinsic, np.int32, total.lanes, total, x, w)


def _vpmaddwd(total: Value, x: Value, w: Value) -> Value:
    name = {8: "llvm.x86.avx2.pmadd.wd", 16: "llvm.x86.avx512.pmaddw.d.512"}[total.lanes]
    operands = x.view(np.int16), w.view(np.int16)
    return total + total.function.intrinsic(name, np.int32, total.lanes, *operands)


def _vpmaddubsw(x: Value, w: Value) -> Value:
    name = {8: "llvm.x86.avx2.pmadd.ub.sw", 16: "llvm.x86.avx512.pmaddubs.w.512"}[x.lanes]
    return x.function.intrinsic(name, np.int16, 2 * x.lanes, x.view(np.int8), w.view(np.int8))


def _saturating(total: Value, x: Value, w: Value) -> Value:
    pairs = _vpmaddubsw(x, w)
    return _vpmaddwd(total, pairs, pairs.matched(1)[1])


def _sdot(total: Value, x: Value, w: Value) -> Value:
    operands = total, w.view(np.int8), x.view(np.int8)
    return total.function.intrinsic("llvm.aarch64.neon.sdot.v4i32.v16i8", np.int32, 4, *operands)


def _smmla(total: Value, x: Value, w: Value) -> Value:
    operands = total, x.view(np.int8), w.view(np.int8)
    return total.function.intrinsic("llvm.aarch64.neon.smmla.v4i32.v16i8", np.int32, 4, *operands)


def _portable(total: Value, x: Value, w: Value) -> Value:
    x, w = x.view(np.int16), w.view(np.int16)
    products = x.astype(np.int32) * w.astype(np.int32)
    even, odd = (products.shuffle(range(i, products.lanes, 2)) for i in (0, 1))
    return total + (even + odd)


_VNNI_BYTES = Dot(np.uint8, np.int8, partial(_vnni, "vpdpbusd"), "vnni16")
_WIDENED = Dot(np.int16, np.int16, _vpmaddwd, narrower="saturating")

DOTS = {
    "avx512vnni": _VNNI_BYTES,
    "avxvnni": _VNNI_BYTES,
    "vnni16": Dot(np.int16, np.int16, partial(_vnni, "vpdpwssd")),
    # Without VNNI, the multiply of bytes saturates, so as a rule its operands are widened.
    "avx512": _WIDENED,
    "avx2": _WIDENED,
    "saturating": Dot(np.uint8, np.int8, _saturating, pairs=_vpmaddubsw),
    "neoni8mm": Dot(np.int8, np.int8, _sdot, square=_smmla),
    "neondot": Dot(np.int8, np.int8, _sdot),
    "generic": Dot(np.int16, np.int16, _portable),
}


def dot_of(isa: Isa) -> Dot:
    return DOTS[isa.name]


def has_16_bit_dot(isa: Isa) -> bool:
    return dot_of(isa).weight is np.int16 or bool(dot_of(isa).wider)


def with_16_bit_dot(isa: Isa) -> Isa:
    """The same vectors and registers, under the name whose dot product takes int16 operands."""
    if dot_of(isa).weight is np.int16:
        return isa
    return replace(isa, name=dot_of(isa).wider or "generic")
