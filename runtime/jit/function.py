"""One function being generated: its arguments, its control flow and its LLVM text."""

from __future__ import annotations

import itertools
import operator
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from axfuse.runtime.jit.isa import Isa
from axfuse.runtime.jit.values import Index, Pointer, Value, Variable, llvm_type


class Function:
    """Arguments are passed in the order in which `pointer` and `scalar` declare them."""

    def __init__(self, isa: Isa) -> None:
        self.isa = isa
        self.parameters: list[Pointer | Value] = []
        self.result: Value | None = None
        self._numbers = itertools.count()
        self._declarations = {"declare void @llvm.prefetch.p0(ptr, i32, i32, i32)": None}
        self._slots: list[str] = []
        self._lines: list[str] = []

    def pointer(self, dtype: DTypeLike) -> Pointer:
        """The next argument: a contiguous array."""
        pointer = Pointer(self, self._name(), np.dtype(dtype))
        self.parameters.append(pointer)
        return pointer

    def scalar(self, dtype: DTypeLike) -> Value:
        """The next argument: a number."""
        scalar = Value(self, self._name(), np.dtype(dtype))
        self.parameters.append(scalar)
        return scalar

    def returns(self, result: Value) -> None:
        """Name the scalar that the function gives at its end."""
        self.result = result.astype(np.uint8) if result.dtype == np.bool_ else result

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

    def variable(self, initial: Value) -> Variable:
        variable = Variable(self._slot(initial.type, initial.dtype), initial.lanes)
        variable.value = initial
        return variable

    def local(self, dtype: DTypeLike, count: int) -> Pointer:
        """A small uninitialized array on the stack."""
        return self._slot(f"[{count} x {llvm_type(np.dtype(dtype))}]", np.dtype(dtype), 64)

    def at(self, address: Value, dtype: DTypeLike) -> Pointer:
        """The pointer that an int64 holds."""
        return Pointer(self, self.assign(f"inttoptr {address} to ptr"), np.dtype(dtype))

    @contextmanager
    def loop(self, first: Index, stop: Index | None = None, step: Index = 1) -> Iterator[Value]:
        """Like `range`, with a positive step. The counter is an int64."""
        start, stop = (0, first) if stop is None else (first, stop)
        counter, limit = self.variable(self.index(start)), self.index(stop)
        with self.repeat_while(lambda: counter.value < limit):
            position = counter.value
            yield position
            advanced = f"add nsw {position}, {self.index(step).text}"
            counter.value = self.value(advanced, position.dtype)

    @contextmanager
    def repeat_while(self, condition: Callable[[], Value]) -> Iterator[None]:
        test = self._name()
        self._jump(test, then_start=test)
        with self._branch(condition(), test):
            yield

    @contextmanager
    def when(self, condition: Value) -> Iterator[None]:
        with self._branch(condition, None):
            yield

    def intrinsic(self, name: str, dtype: DTypeLike, lanes: int, *arguments: Value) -> Value:
        """Call one of LLVM's own functions, such as `llvm.cttz.i64`."""
        result = llvm_type(np.dtype(dtype), lanes)
        self._declarations[f"declare {result} @{name}({', '.join(x.type for x in arguments)})"] = (
            None
        )
        call = f"call {result} @{name}({', '.join(map(str, arguments))})"
        return self.value(call, np.dtype(dtype), lanes)

    def pause(self) -> None:
        """Idle for some nanoseconds, in a loop that waits for another thread."""
        if any(feature.startswith("avx") for feature in self.isa.features):
            self._declarations["declare void @llvm.x86.sse2.pause()"] = None
            self.emit("call void @llvm.x86.sse2.pause()")
        else:
            self.emit("fence seq_cst")

    def call(self, address: Value, *arguments: Value | Pointer) -> None:
        """Call the kernel, without a result, whose address an int64 holds."""
        self.emit(f"call void {self.at(address, np.int8).text}({', '.join(map(str, arguments))})")

    def emit(self, instruction: str) -> None:
        self._lines.append(instruction)

    def assign(self, instruction: str) -> str:
        """Emit an instruction, and give the name of its result."""
        name = self._name()
        self.emit(f"{name} = {instruction}")
        return name

    def value(self, instruction: str, dtype: np.dtype[Any], lanes: int = 1) -> Value:
        return Value(self, self.assign(instruction), dtype, lanes)

    def text(self, name: str) -> str:
        """An LLVM module that holds this function."""
        result = "void" if self.result is None else self.result.type
        # A vector that is spilled to an aligned stack never straddles two cache lines.
        attributes = f"nounwind alignstack({4 * self.isa.lanes})"
        head = f"define {result} @{name}({', '.join(map(str, self.parameters))}) {attributes} {{"
        end = "ret void" if self.result is None else f"ret {self.result}"
        return "\n".join((*self._declarations, head, *self._slots, *self._lines, end, "}"))

    def _name(self) -> str:
        return f"%v{next(self._numbers)}"

    def _slot(self, type: str, dtype: np.dtype[Any], alignment: int = 1) -> Pointer:
        name = self._name()
        self._slots.append(f"{name} = alloca {type}, align {alignment}")
        return Pointer(self, name, dtype)

    def _jump(self, target: str, then_start: str) -> None:
        self._lines += (f"br label {target}", f"{then_start[1:]}:")

    @contextmanager
    def _branch(self, condition: Value, back_to: str | None) -> Iterator[None]:
        body, after = self._name(), self._name()
        self._lines += (f"br {condition}, label {body}, label {after}", f"{body[1:]}:")
        yield
        self._jump(back_to or after, then_start=after)
