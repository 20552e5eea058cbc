"""Compiles a code generator's function, at most once, and makes it callable from Python."""

import ctypes
import hashlib
import inspect
import platform
import sys
from collections.abc import Callable, Hashable, Sequence
from functools import cache
from pathlib import Path
from types import ModuleType
from typing import Any, TypeAlias

import llvmlite
import numpy as np

from axfuse import ir
from axfuse.runtime.jit import cache as disk
from axfuse.runtime.jit import elf
from axfuse.runtime.jit.function import Function
from axfuse.runtime.jit.host import llvm_lock
from axfuse.runtime.jit.isa import Isa
from axfuse.runtime.jit.values import Pointer

Generator: TypeAlias = Callable[..., None]
"""Called with an empty `Function` and the settings; it emits the function's body."""

_PLATFORM = sys.platform, platform.machine(), llvmlite.__version__
"""Part of the cache key: what decides the object code, besides the IR and the instruction set."""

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
    if inspect.ismethod(generate) or generate.__closure__:
        raise TypeError("the cache cannot see what a generator captures: pass it as a setting")
    hash(settings)  # Refuses arrays, whose repr leaves entries out.
    origin = generate.__module__, generate.__qualname__, _source_digest(generate.__module__)
    key = hashlib.sha256(repr((origin, _PLATFORM, isa, settings)).encode()).hexdigest()[:40]
    name = f"{generate.__name__}_{key}"
    with llvm_lock:
        if key not in _linked:
            entry = disk.read(key)
            if entry is None:
                function = _generated(generate, isa, *settings)
                code = _llvm().object_code(function.text(name), isa)
                entry = _signature(function).encode() + b"\n" + code
                disk.write(key, entry)
            signature, _, code = entry.partition(b"\n")
            address = elf.load(code) or _llvm().link(code, name)
            _linked[key] = NativeFunction(address, signature.decode())
        return _linked[key]


def assembly(generate: Generator, isa: Isa, *settings: Hashable) -> str:
    """A kernel's instructions, for any instruction set."""
    text = _generated(generate, isa, *settings).text(generate.__name__)
    with llvm_lock:
        return str(_llvm().assembly(text, isa))


def _llvm() -> ModuleType:
    from axfuse.runtime.jit import llvm  # Slow to load, and not needed with a warm cache.

    return llvm


def _generated(generate: Generator, isa: Isa, *settings: Hashable) -> Function:
    function = Function(isa)
    generate(function, *settings)
    return function


@cache
def _source_digest(module: str) -> str:
    """A digest of the source that can decide a kernel: the IR's, the runtime's and `module`'s."""
    packages = Path(ir.__file__).parent, Path(__file__).parents[1]
    own = Path(inspect.getfile(sys.modules[module]))
    return "".join(map(_package_digest, packages)) + hashlib.sha256(own.read_bytes()).hexdigest()


@cache
def _package_digest(package: Path) -> str:
    sources = sorted(package.rglob("*.py"))
    return hashlib.sha256(b"".join(x.read_bytes() for x in sources)).hexdigest()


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
