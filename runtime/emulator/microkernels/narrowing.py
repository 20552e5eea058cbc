"""Saturates int32 to codes."""

import numpy as np
from numpy.typing import DTypeLike

from axfuse.ir.types import code_range
from axfuse.runtime.jit import Value, concatenate, subvector

_PACKS = {
    (8, "avx2"): ("llvm.x86.avx2.packssdw", "llvm.x86.avx2.packsswb"),
    (16, "avx512bw"): ("llvm.x86.avx512.packssdw.512", "llvm.x86.avx512.packsswb.512"),
}
"""The instructions that narrow to int16 and to int8, by lanes and CPU feature."""


def clamped(x: Value, dtype: DTypeLike) -> Value:
    lowest, highest = code_range(dtype)
    return x.maximum(lowest).minimum(highest)


def narrowed(whole: Value, dtype: DTypeLike) -> Value:
    isa = whole.function.isa
    packs = next((_PACKS[isa.lanes, x] for x in isa.features if (isa.lanes, x) in _PACKS), None)
    if packs and np.dtype(dtype) == np.int8 and whole.lanes % (4 * isa.lanes) == 0:
        vectors = [subvector(whole, start, isa.lanes) for start in range(0, whole.lanes, isa.lanes)]
        return concatenate([_packed(packs, *vectors[i : i + 4]) for i in range(0, len(vectors), 4)])
    # This clamp costs nothing: LLVM narrows with saturating instructions.
    return clamped(whole, dtype).astype(dtype)


def _packed(packs: tuple[str, str], a: Value, b: Value, c: Value, d: Value) -> Value:
    """Packing interleaves 128-bit segments. LLVM would undo that after each step, not once."""
    f, lanes = a.function, a.lanes
    halves = (f.intrinsic(packs[0], np.int16, 2 * lanes, *x) for x in ((a, b), (c, d)))
    words = f.intrinsic(packs[1], np.int8, 4 * lanes, *halves).view(np.int32)
    segments = lanes // 4
    return words.shuffle(i % segments * 4 + i // segments for i in range(lanes)).view(np.int8)
