"""Compiles a code generator's function, at most once, and makes it callable from Python."""

import ctypes
from collections.abc import Callable, Hashable, Sequence
from types import ModuleType
from typing import Any, TypeAlias

import numpy as np

from axfuse.runtime.jit import cache as disk
from axfuse.runtime.jit import elf
from axfuse.runtime.jit.function import Function
from axfuse.runtime.jit.host import llvm_lock
from axfuse.runtime.jit.isa import Isa
from axfuse.runtime.jit.symbols import symbol
from axfuse.runtime.jit.values import Pointer

Generator: TypeAlias = Callable[..., None]
"""Called with an empty `Function` and the settings; it emits the function's body."""

_linked: dict[str, "NativeFunction"] = {}
"""Code is never unloaded, so each function is linked once in a process."""


class NativeFunction:
    """Call it with arrays and numbers. It runs without the GIL, and trusts the arrays' sizes."""

    def __init__(self, address: int, signature: str) -> None:
        self.address = address
        result, *parameters = signature.split()
        self._dtypes = [np.dtype(x[1:]) if x[0] == "*" else None for x in parameters]
        self._call = ctypes.CFUNCTYPE(*map(_ctype, (result, *parameters)))(address)

    def __call__(self, *arguments: Any) -> Any:
        return self._call(*_to_c(arguments, self._dtypes))

    def bind(self, *leading: Any) -> Callable[..., Any]:
        """Like `functools.partial`, but the bound arguments are checked and converted only once."""
        fixed, rest = (_to_c(leading, self._dtypes[: len(leading)]), self._dtypes[len(leading) :])
        # `_held` keeps the arrays alive, since `fixed` has only their addresses.
        return lambda *arguments, _held=leading: self._call(*fixed, *_to_c(arguments, rest))


def native(generate: Generator, isa: Isa, *settings: Hashable) -> NativeFunction:
    """The kernel that `generate(function, *settings)` describes.

    Kernels are cached by the `repr` of their settings and by the generator's and axfuse's
    source, so those must decide the code. Data such as weights belongs in arguments.
    """
    if not isa.runs_here:
        raise ValueError(f"this CPU cannot run {isa.name} code")
    name = symbol(generate, isa, settings)
    with llvm_lock:
        return _loaded(name) or _compiled(name, isa, lambda f: generate(f, *settings))


def _loaded(name: str) -> NativeFunction | None:
    """From this process or from the cache, which must also have the subroutines that it calls."""
    if name not in _linked and (entry := disk.read(name)):
        signature, callees, code = entry.split(b"\n", 2)
        if all(map(_loaded, callees.decode().split())):
            _link(name, signature.decode(), callees.decode().split(), code)
    return _linked.get(name)


def _compiled(name: str, isa: Isa, emit: Generator) -> NativeFunction:
    function = _generated(emit, isa)
    for callee, generate in function.callees.items():
        if not _loaded(callee):
            _compiled(callee, isa, generate)
    signature, code = _signature(function), _llvm().object_code(function.text(name), isa)
    disk.write(name, f"{signature}\n{' '.join(function.callees)}\n".encode() + code)
    return _link(name, signature, list(function.callees), code)


def _link(name: str, signature: str, callees: Sequence[str], code: bytes) -> NativeFunction:
    addresses = {callee: _linked[callee].address for callee in callees}
    address = elf.load(code, addresses) or _llvm().link(code, name, addresses)
    _linked[name] = NativeFunction(address, signature)
    return _linked[name]


def assembly(generate: Generator, isa: Isa, *settings: Hashable) -> str:
    """The assembly text of a generator's code and of its subroutines, for any instruction set."""
    function = _generated(generate, isa, *settings)
    with llvm_lock:
        own = str(_llvm().assembly(function.text(generate.__name__), isa))
    return own + "".join(assembly(callee, isa) for callee in function.callees.values())


def _llvm() -> ModuleType:
    from axfuse.runtime.jit import llvm  # Slow to load, and not needed with a warm cache.

    return llvm


def _generated(generate: Generator, isa: Isa, *settings: Hashable) -> Function:
    function = Function(isa)
    generate(function, *settings)
    return function


def _signature(function: Function) -> str:
    """The result's type and then each parameter's, such as "int64 *int8 int64"."""
    result = "void" if function.result is None else function.result.dtype.name
    parameters = ("*" * isinstance(x, Pointer) + x.dtype.name for x in function.parameters)
    return " ".join((result, *parameters))


def _ctype(spelling: str) -> Any:
    if spelling == "void":
        return None
    return ctypes.c_void_p if spelling[0] == "*" else np.ctypeslib.as_ctypes_type(spelling)


def address_of(array: np.ndarray[Any, Any]) -> int:
    """The first element's address. `array.ctypes.data` is slower."""
    return int(array.__array_interface__["data"][0])


def _to_c(arguments: Sequence[Any], arrays: Sequence[np.dtype[Any] | None]) -> list[Any]:
    pairs = zip(arguments, arrays, strict=True)
    return [x if dtype is None else _address(x, dtype) for x, dtype in pairs]


def _address(array: Any, dtype: np.dtype[Any]) -> int:
    if not isinstance(array, np.ndarray) or array.dtype != dtype or not array.flags.c_contiguous:
        raise TypeError(f"this kernel needs a contiguous {dtype} array")
    return address_of(array)
