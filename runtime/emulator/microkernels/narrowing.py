"""Saturates int32 to codes."""

import numpy as np
from numpy.typing import DTypeLike

from axfuse.ir.types import code_range
from axfuse.runtime.jit import Value, concatenate, subvector

_LANES = 16


def clamped(x: Value, dtype: DTypeLike) -> Value:
    lowest, highest = code_range(dtype)
    return x.maximum(lowest).minimum(highest)


def narrowed(whole: Value, dtype: DTypeLike) -> Value:
    isa = whole.function.isa
    is_avx512 = "avx512bw" in isa.features and isa.lanes == _LANES
    if is_avx512 and np.dtype(dtype) == np.int8 and whole.lanes % (4 * _LANES) == 0:
        vectors = [subvector(whole, start, _LANES) for start in range(0, whole.lanes, _LANES)]
        return concatenate([_packed(*vectors[i : i + 4]) for i in range(0, len(vectors), 4)])
    # This clamp costs nothing: LLVM narrows with saturating instructions.
    return clamped(whole, dtype).astype(dtype)


def _packed(a: Value, b: Value, c: Value, d: Value) -> Value:
    """Four instructions, where LLVM would take eleven. Packing interleaves 128-bit segments."""
    f = a.function
    halves = (
        f.intrinsic("llvm.x86.avx512.packssdw.512", np.int16, 32, *x) for x in ((a, b), (c, d))
    )
    words = f.intrinsic("llvm.x86.avx512.packsswb.512", np.int8, 64, *halves).view(np.int32)
    return words.shuffle(i % 4 * 4 + i // 4 for i in range(_LANES)).view(np.int8)
