"""`--plugin`: the user's own operators and passes. Only the command line can name one."""

import importlib.machinery
import importlib.util
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from types import ModuleType
from typing import Any


@dataclass(frozen=True)
class Plugins:
    onnx_passes: tuple[Any, ...] = ()
    passes: tuple[Any, ...] = ()
    fusions: tuple[Any, ...] = ()


def load_plugins(names: Iterable[str] | None) -> Plugins:
    """Imports each file or module, and joins their lists in order."""
    modules = list(dict.fromkeys(map(_imported, names or ())))
    keys = ("ONNX_PASSES", "PASSES", "FUSIONS")
    return Plugins(*(tuple(x for module in modules for x in _listed(module, key)) for key in keys))


def _imported(name: str) -> ModuleType:
    """As Python runs a script or a module: it can import what lies beside it."""
    path = Path(name).resolve()
    is_file = name.endswith(".py") or Path(name).name != name
    if is_file and not path.is_file():
        raise ValueError(f"--plugin: there is no file {name}")
    sys.path.append(str(path.parent if is_file else Path.cwd()))
    try:
        return _run_file(path) if is_file else importlib.import_module(name)
    except Exception as error:
        raise ValueError(f"--plugin {name} failed: {type(error).__name__}: {error}") from error


def _run_file(path: Path) -> ModuleType:
    """Under the name that `import` would give it, since packages record that."""
    name = path.stem
    while known := sys.modules.get(name):
        if Path(getattr(known, "__file__", None) or "").resolve() == path:
            return known
        name += "_"
    loader = importlib.machinery.SourceFileLoader(name, str(path))
    spec = importlib.util.spec_from_file_location(name, path, loader=loader)
    assert spec
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    loader.exec_module(module)
    return module


def _listed(module: ModuleType, key: str) -> Iterable[Any]:
    entries = getattr(module, key, ())
    if not isinstance(entries, list | tuple) or not all(map(callable, entries)):
        raise ValueError(f"--plugin {module.__name__}: {key} must be a list of rules or functions")
    return entries
