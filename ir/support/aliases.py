"""Keeps the module paths that earlier releases documented importable."""

import importlib
import sys
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType

# A package's entry covers its modules. The first entry that fits wins.
ALIASES = {
    "axfuse.ir.tensor.lanes": "axfuse.ir.dialects.tensor.reductions",
    "axfuse.ir.tensor": "axfuse.ir.dialects.tensor",
    "axfuse.ir.vision.drawing": "axfuse.runtime.results.drawing",
    "axfuse.ir.vision.results": "axfuse.runtime.results.objects",
    "axfuse.ir.vision": "axfuse.ir.dialects.vision",
}


class AliasImporter(MetaPathFinder, Loader):
    """Gives the very same module under its old name, so that no class exists twice."""

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        for old, new in ALIASES.items():
            if f"{name}.".startswith(f"{old}."):
                return ModuleSpec(name, self, origin=new + name.removeprefix(old))
        return None

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ and module.__spec__.origin
        sys.modules[module.__name__] = importlib.import_module(module.__spec__.origin)
