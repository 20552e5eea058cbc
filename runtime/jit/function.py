"""One function being generated: its arguments, its control flow and its LLVM text."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from axfuse.runtime.jit.isa import Isa
from axfuse.runtime.jit.values import Emitter, Index, Pointer, Value, Variable, llvm_type


class Function(Emitter):
    """Arguments are passed in the order in which `pointer` and `scalar` declare them."""

    def __init__(self, isa: Isa) -> None:
        super().__init__(isa)
        self.parameters: list[Pointer | Value] = []
        self.result: Value | None = None
        self.callees: dict[str, Callable[[Function], None]] = {}
        """The generator of each subroutine that it calls, by name."""
        self._allocas: list[str] = []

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
        """Set the scalar that the function returns at its end."""
        self.result = result.astype(np.uint8) if result.dtype == np.bool_ else result

    def variable(self, initial: Value) -> Variable:
        variable = Variable(self._alloca(initial.type, initial.dtype), initial.lanes)
        variable.value = initial
        return variable

    def local(self, dtype: DTypeLike, count: int) -> Pointer:
        """A small uninitialized array on the stack."""
        return self._alloca(f"[{count} x {llvm_type(np.dtype(dtype))}]", np.dtype(dtype), 64)

    def at(self, address: Value, dtype: DTypeLike) -> Pointer:
        """An int64 address as a pointer."""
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
        self._jump(test, next_label=test)
        with self._branch(condition(), test):
            yield

    def when(self, condition: Value) -> AbstractContextManager[None]:
        return self._branch(condition, None)

    def pause(self) -> None:
        """The CPU's hint for a spin-wait loop."""
        if any(feature.startswith("avx") for feature in self.isa.features):
            self._declare("void @llvm.x86.sse2.pause()")
            self.emit("call void @llvm.x86.sse2.pause()")
        else:
            self.emit("fence seq_cst")

    def call(self, callee: Value | str, *arguments: Value | Pointer) -> None:
        """Call the void function that has this address or this name."""
        if isinstance(callee, str):
            # `nonlazybind` calls through a stored address, so the callee may lie anywhere.
            self._declare(f"void @{callee}({', '.join(x.type for x in arguments)}) nonlazybind")
        target = f"@{callee}" if isinstance(callee, str) else self.at(callee, np.int8).text
        self.emit(f"call void {target}({', '.join(map(str, arguments))})")

    def text(self, name: str) -> str:
        """An LLVM module that holds this function."""
        result = "void" if self.result is None else self.result.type
        # A vector that is spilled to an aligned stack never straddles two cache lines.
        attributes = f'nounwind alignstack({4 * self.isa.lanes}) "tune-cpu"="{self.isa.tuning}"'
        head = f"define {result} @{name}({', '.join(map(str, self.parameters))}) {attributes} {{"
        end = "ret void" if self.result is None else f"ret {self.result}"
        return "\n".join((*self._declarations, head, *self._allocas, *self._lines, end, "}"))

    def _alloca(self, type: str, dtype: np.dtype[Any], alignment: int = 1) -> Pointer:
        name = self._name()
        self._allocas.append(f"{name} = alloca {type}, align {alignment}")
        return Pointer(self, name, dtype)

    def _jump(self, target: str, next_label: str) -> None:
        self._lines += (f"br label {target}", f"{next_label[1:]}:")

    @contextmanager
    def _branch(self, condition: Value, back_to: str | None) -> Iterator[None]:
        body, after = self._name(), self._name()
        self._lines += (f"br {condition}, label {body}, label {after}", f"{body[1:]}:")
        yield
        self._jump(back_to or after, next_label=after)


def chunks(f: Function, count: int, width: int) -> Iterator[tuple[Value, int]]:
    """The start and length of each chunk of `count` elements: a main loop, then a remainder."""
    rest = count % width
    for start in counted(f, count // width):
        yield start * width, width
    if rest:
        yield f.index(count - rest), rest


def counted(f: Function, count: Index, unroll: int = 1) -> Iterator[Value]:
    """A loop from zero, unrolled up to `unroll` times. It yields once for each copy of the body."""
    if isinstance(count, Value):
        with f.loop(count) as i:
            yield i
        return
    if count <= unroll:
        yield from map(f.index, range(count))
        return
    repeats = max(n for n in range(1, unroll + 1) if count % n == 0)
    with f.loop(0, count, repeats) as first:
        yield from (first + i for i in range(repeats))
