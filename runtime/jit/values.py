"""The numbers, vectors and pointers of a function being generated.

Types are NumPy's, and never convert silently: a Python number takes the other operand's dtype,
and a scalar is broadcast to a vector. Integers wrap around. Each float operation is one IEEE
operation, never fused or reordered.
"""

from __future__ import annotations

import itertools
import operator
import struct
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from axfuse.runtime.jit.isa import Isa

Operand: TypeAlias = "Value | int | float | np.number[Any]"
Index: TypeAlias = "Value | int"

BOOL = np.dtype(np.bool_)

ROUNDER = 1.5 * 2**23
"""Adding this rounds a small float32 to an integer, which lands in the mantissa's low bits."""


@cache
def llvm_type(dtype: np.dtype[Any], lanes: int = 1) -> str:
    if dtype.kind == "f":
        element = {4: "float", 8: "double"}[dtype.itemsize]
    else:
        element = "i1" if dtype == BOOL else f"i{8 * dtype.itemsize}"
    return element if lanes == 1 else f"<{lanes} x {element}>"


class Emitter:
    """Appends LLVM instructions to a function's body. `Function` adds control flow."""

    def __init__(self, isa: Isa) -> None:
        self.isa = isa
        self._numbers = itertools.count()
        self._declarations = ["declare void @llvm.prefetch.p0(ptr, i32, i32, i32)"]
        self._lines: list[str] = []

    def constant(self, number: Any, dtype: DTypeLike, lanes: int = 1) -> Value:
        kind = np.dtype(dtype)
        if kind.kind == "f":
            # LLVM spells every float as the bits of a double.
            text = "0x" + struct.pack(">d", kind.type(number)).hex()
        else:
            text = str(int(kind.type(number) if kind.kind == "b" else operator.index(number)))
        if lanes > 1:
            text = f"splat ({llvm_type(kind)} {text})"
        return Value(self, text, kind, lanes)

    def index(self, position: Index) -> Value:
        if isinstance(position, Value):
            return position.astype(np.int64)
        return self.constant(position, np.int64)

    def intrinsic(self, name: str, dtype: DTypeLike, lanes: int, *arguments: Value) -> Value:
        """Call one of LLVM's own functions, such as `llvm.cttz.i64`."""
        result = llvm_type(np.dtype(dtype), lanes)
        self._declare(f"{result} @{name}({', '.join(x.type for x in arguments)})")
        call = f"call {result} @{name}({', '.join(map(str, arguments))})"
        return self.value(call, np.dtype(dtype), lanes)

    def emit(self, instruction: str) -> None:
        self._lines.append(instruction)

    def assign(self, instruction: str) -> str:
        """Emit an instruction, and give the name of its result."""
        name = self._name()
        self.emit(f"{name} = {instruction}")
        return name

    def value(self, instruction: str, dtype: np.dtype[Any], lanes: int = 1) -> Value:
        return Value(self, self.assign(instruction), dtype, lanes)

    def _name(self) -> str:
        return f"%v{next(self._numbers)}"

    def _declare(self, signature: str) -> None:
        if (line := f"declare {signature}") not in self._declarations:
            self._declarations.append(line)


def _operation(
    signed: str, unsigned: str, floating: str, *, reflected: bool = False
) -> Callable[[Value, Operand], Value]:
    def apply(self: Value, other: Operand) -> Value:
        a, b = self.matched(other)
        if reflected:
            a, b = b, a
        instruction = {"i": signed, "f": floating}.get(a.dtype.kind, unsigned)
        if not instruction:
            raise TypeError(f"this operation is not defined for {a.dtype}")
        dtype = BOOL if "cmp" in instruction else a.dtype
        return a.function.value(f"{instruction} {a}, {b.text}", dtype, a.lanes)

    return apply


@dataclass(frozen=True, eq=False)
class Value:
    """A scalar, or a vector of `lanes` numbers. `//` and `%` round towards zero, as in C."""

    function: Emitter
    text: str
    dtype: np.dtype[Any]
    lanes: int = 1

    __array_ufunc__ = None  # A NumPy scalar on the left defers to the methods below.

    __add__ = __radd__ = _operation("add", "add", "fadd")
    __mul__ = __rmul__ = _operation("mul", "mul", "fmul")
    __sub__ = _operation("sub", "sub", "fsub")
    __rsub__ = _operation("sub", "sub", "fsub", reflected=True)
    __truediv__ = _operation("", "", "fdiv")
    __rtruediv__ = _operation("", "", "fdiv", reflected=True)
    __floordiv__ = _operation("sdiv", "udiv", "")
    __mod__ = _operation("srem", "urem", "")
    __and__ = _operation("and", "and", "")
    __or__ = _operation("or", "or", "")
    __xor__ = _operation("xor", "xor", "")
    __lshift__ = _operation("shl", "shl", "")
    __rshift__ = _operation("ashr", "lshr", "")
    __lt__ = _operation("icmp slt", "icmp ult", "fcmp olt")
    __le__ = _operation("icmp sle", "icmp ule", "fcmp ole")
    __gt__ = _operation("icmp sgt", "icmp ugt", "fcmp ogt")
    __ge__ = _operation("icmp sge", "icmp uge", "fcmp oge")
    equals = _operation("icmp eq", "icmp eq", "fcmp oeq")
    differs = _operation("icmp ne", "icmp ne", "fcmp une")

    def __invert__(self) -> Value:
        return self ^ int(~self.dtype.type(0))

    def __bool__(self) -> bool:
        raise TypeError("this value is known only when the kernel runs: use `when` or `where`")

    def __str__(self) -> str:
        return f"{self.type} {self.text}"

    @property
    def type(self) -> str:
        return llvm_type(self.dtype, self.lanes)

    def matched(self, other: Operand) -> tuple[Value, Value]:
        """This value and `other`, broadcast to the same type."""
        if not isinstance(other, Value):
            return self, self.function.constant(other, self.dtype, self.lanes)
        if other.dtype != self.dtype:
            raise TypeError(f"{self.dtype} meets {other.dtype}: convert one with astype")
        lanes = max(self.lanes, other.lanes)
        return self.splat(lanes), other.splat(lanes)

    def where(self, chosen: Value, otherwise: Operand) -> Value:
        """`chosen` where this condition holds."""
        a, b = chosen.splat(max(self.lanes, chosen.lanes)).matched(otherwise)
        return self.function.value(f"select {self}, {a}, {b}", a.dtype, a.lanes)

    def minimum(self, other: Operand) -> Value:
        """`other` unless this is smaller, so `other` when either is NaN."""
        return (self < other).where(self, other)

    def maximum(self, other: Operand) -> Value:
        """`other` unless this is larger, so `other` when either is NaN."""
        return (self > other).where(self, other)

    def astype(self, dtype: DTypeLike) -> Value:
        """Convert as C does. A float must fit the integer type that it is truncated to."""
        old, new = self.dtype, np.dtype(dtype)
        wider = old == BOOL or new.itemsize > old.itemsize
        if old.kind == new.kind == "f":
            instruction = "fpext" if wider else "fptrunc"
        elif old.kind == "f":
            instruction = "fptosi" if new.kind == "i" else "fptoui"
        elif new.kind == "f":
            instruction = "sitofp" if old.kind == "i" else "uitofp"
        else:
            instruction = ("sext" if old.kind == "i" else "zext") if wider else "trunc"
        return self._cast(instruction, new, self.lanes)

    def view(self, dtype: DTypeLike) -> Value:
        """Reinterpret the bits, which may change the number of lanes."""
        new = np.dtype(dtype)
        return self._cast("bitcast", new, self.lanes * self.dtype.itemsize // new.itemsize)

    def bits(self) -> Value:
        """A vector of up to 64 conditions as a uint64, with lane 0 in the lowest bit."""
        padded = self.shuffle((min(i, self.lanes) for i in range(64)), self.matched(False)[1])
        return padded._cast("bitcast", np.dtype(np.uint64), 1)

    def any(self) -> Value:
        """Whether a condition holds in any lane."""
        return self if self.lanes == 1 else self.bits().differs(0)

    def splat(self, lanes: int) -> Value:
        """A scalar in every lane."""
        if lanes == self.lanes:
            return self
        if self.lanes != 1:
            raise TypeError(f"a vector of {self.lanes} meets one of {lanes}")
        vector = llvm_type(self.dtype, lanes)
        first = self.function.value(
            f"insertelement {vector} poison, {self}, i32 0", self.dtype, lanes
        )
        return first.shuffle([0] * lanes)

    def lane(self, index: Index) -> Value:
        position = self.function.index(index)
        return self.function.value(f"extractelement {self}, {position}", self.dtype)

    def with_lane(self, index: int, scalar: Value) -> Value:
        text = f"insertelement {self}, {scalar}, i32 {index}"
        return self.function.value(text, self.dtype, self.lanes)

    def shuffle(self, lanes: Iterable[int], other: Value | None = None) -> Value:
        """Select two or more lanes from this vector followed by `other`."""
        mask = [f"i32 {lane}" for lane in lanes]
        second = self if other is None else other
        text = f"shufflevector {self}, {second}, <{len(mask)} x i32> <{', '.join(mask)}>"
        return self.function.value(text, self.dtype, len(mask))

    def _cast(self, instruction: str, dtype: np.dtype[Any], lanes: int) -> Value:
        target = llvm_type(dtype, lanes)
        if target == self.type:
            return replace(self, dtype=dtype)
        return self.function.value(f"{instruction} {self} to {target}", dtype, lanes)


@dataclass(frozen=True, eq=False)
class Pointer:
    """Offsets count elements. Nothing is checked, and nothing need be aligned."""

    function: Emitter
    text: str
    dtype: np.dtype[Any]

    type = "ptr"

    def __str__(self) -> str:
        return f"ptr {self.text}"

    def __add__(self, offset: Index) -> Pointer:
        if isinstance(offset, int) and offset == 0:
            return self
        step = f"getelementptr {llvm_type(self.dtype)}, {self}, {self.function.index(offset)}"
        return Pointer(self.function, self.function.assign(step), self.dtype)

    def __getitem__(self, offset: Index) -> Value:
        return (self + offset).load()

    def __setitem__(self, offset: Index, value: Operand) -> None:
        if not isinstance(value, Value):
            value = self.function.constant(value, self.dtype)
        (self + offset).store(value)

    @property
    def address(self) -> Value:
        return self.function.value(f"ptrtoint {self} to i64", np.dtype(np.int64))

    def view(self, dtype: DTypeLike) -> Pointer:
        return replace(self, dtype=np.dtype(dtype))

    def load(self, lanes: int = 1) -> Value:
        text = f"load {llvm_type(self.dtype, lanes)}, {self}, align 1"
        return self.function.value(text, self.dtype, lanes)

    def prefetch(self) -> None:
        """Start bringing this address into cache. It need not be valid."""
        self.function.emit(f"call void @llvm.prefetch.p0({self}, i32 0, i32 3, i32 1)")

    def atomic_load(self) -> Value:
        """Load an aligned counter with acquire ordering."""
        text = f"load atomic {llvm_type(self.dtype)}, {self} acquire, align {self.dtype.itemsize}"
        return self.function.value(text, self.dtype)

    def atomic_add(self, amount: Value) -> Value:
        """Add to an aligned counter, and return its previous value."""
        return self.function.value(f"atomicrmw add {self}, {amount} acq_rel", self.dtype)

    def store(self, value: Value) -> None:
        if value.dtype != self.dtype:
            raise TypeError(f"cannot store {value.dtype} through a pointer to {self.dtype}")
        self.function.emit(f"store {value}, {self}, align 1")


@dataclass(eq=False)
class Variable:
    """A value that loops and branches can change. It lives in a register."""

    slot: Pointer
    lanes: int

    @property
    def value(self) -> Value:
        return self.slot.load(self.lanes)

    @value.setter
    def value(self, new: Value) -> None:
        self.slot.store(new.splat(self.lanes))


def subvector(vector: Value, start: int, lanes: int) -> Value:
    """`lanes` lanes from `start` on. Those past the vector's end are unspecified."""
    if vector.lanes == 1:
        return vector.splat(lanes)
    if lanes == 1:
        return vector.lane(start)
    if (start, lanes) == (0, vector.lanes):
        return vector
    return vector.shuffle(i % vector.lanes for i in range(start, start + lanes))


def concatenate(vectors: Sequence[Value]) -> Value:
    """No vector may be longer than those before it."""
    if len(vectors) == 1:
        return vectors[0]
    half = (len(vectors) + 1) // 2
    first, second = concatenate(vectors[:half]), concatenate(vectors[half:])
    return first.shuffle(range(first.lanes + second.lanes), subvector(second, 0, first.lanes))
