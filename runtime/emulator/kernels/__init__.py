"""One module for each layer kind. Each registers itself with `lower_layer` when it is imported."""

import pkgutil
from importlib import import_module

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
