"""From a kernel's class to its name, and back."""

import importlib
import re
import sys
from typing import Any

from axfuse.runtime.postamble.classification import ClassificationPostamble
from axfuse.runtime.postamble.yolo import UltralyticsYoloPostamble

_BUILT_IN = {cls.__name__: cls for cls in (ClassificationPostamble, UltralyticsYoloPostamble)}
_PATH = re.compile(r"\w+(\.\w+)*:\w+(\.\w+)*")


def is_built_in(cls: type) -> bool:
    """A user's subclass does not count, since it may compute something else."""
    return cls in _BUILT_IN.values()


def check_kernel(kernel: Any) -> None:
    is_name = isinstance(kernel, str) and (kernel in _BUILT_IN or _PATH.fullmatch(kernel))
    if not is_name and not isinstance(kernel, type):
        raise ValueError(
            f"a kernel is a class, 'module:Class' or one of {', '.join(_BUILT_IN)}, not {kernel!r}"
        )


def name_of(kernel: type | str) -> str | None:
    """None for a class that is defined in a function, and so cannot be imported by name."""
    if isinstance(kernel, str):
        return kernel
    if is_built_in(kernel):
        return kernel.__name__
    path = f"{kernel.__module__}:{kernel.__qualname__}"
    return path if _PATH.fullmatch(path) else None


def class_of(kernel: type | str, *, importing: bool) -> type:
    if isinstance(kernel, str):
        kernel = _BUILT_IN.get(kernel) or _look_up(kernel, importing)
    if not any("__call__" in vars(base) for base in kernel.__mro__):
        raise ValueError(f"{kernel.__name__} is not a postamble kernel: it has no __call__ method")
    return kernel


def _look_up(path: str, importing: bool) -> type:
    module, _, qualified = path.partition(":")
    try:
        found: Any = importlib.import_module(module) if importing else sys.modules.get(module)
    except ImportError as error:
        raise ValueError(
            f"the kernel {path!r} needs the module {module!r}, which cannot be imported: {error}"
        ) from error
    if found is None:
        raise ValueError(f"the kernel {path!r} needs the module {module!r}; import it first")
    for part in qualified.split("."):
        # A module's own __getattr__ may import others.
        members = getattr(found, "__dict__", {})
        found = getattr(found, part, None) if importing else members.get(part)
    if not isinstance(found, type):
        raise ValueError(f"the module {module!r} has no class {qualified!r}; correct the name")
    return found
