"""Names a generated function after everything that decides its code."""

import hashlib
import inspect
import platform
import sys
from collections.abc import Callable, Hashable
from functools import cache
from pathlib import Path

import llvmlite

from axfuse import ir
from axfuse.runtime.jit.isa import Isa

_PLATFORM = sys.platform, platform.machine(), llvmlite.__version__


def symbol(generate: Callable[..., None], isa: Isa, settings: tuple[Hashable, ...]) -> str:
    """The name under which the code is linked, and kept in the cache."""
    if inspect.ismethod(generate) or generate.__closure__:
        raise TypeError("the cache cannot see what a generator captures: pass it as a setting")
    hash(settings)  # Refuses arrays, whose repr leaves entries out.
    origin = generate.__module__, generate.__qualname__, _source_digest(generate.__module__)
    key = hashlib.sha256(repr((origin, _PLATFORM, isa, settings)).encode()).hexdigest()[:40]
    return f"{generate.__name__}_{key}"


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
