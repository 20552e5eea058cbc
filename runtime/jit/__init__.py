"""Native kernels, written in Python and compiled for this CPU by LLVM.

A generator describes one function, and `native` turns it into something to call:

    def count_above(f: Function, threshold: int) -> None:
        codes, size = f.pointer(np.int8), f.scalar(np.int64)
        count = f.variable(f.constant(0, np.int64))
        with f.loop(size) as i, f.when(codes[i] > threshold):
            count.value += 1
        f.returns(count.value)

    native(count_above, select_isa(), 5)(codes, codes.size)
"""

from axfuse.runtime.jit.function import Function, chunks, counted
from axfuse.runtime.jit.isa import Isa
from axfuse.runtime.jit.subroutines import subroutine
from axfuse.runtime.jit.values import ROUNDER, Index, Pointer, Value, concatenate, subvector

__all__ = [
    "ROUNDER",
    "Function",
    "Index",
    "Isa",
    "Pointer",
    "Value",
    "chunks",
    "concatenate",
    "counted",
    "subroutine",
    "subvector",
]
