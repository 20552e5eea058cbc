"""Finds back ends by name, and imports each only when it is asked for."""

import pkgutil
import warnings
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache

from axfuse.ir.support.threads import fork_safe_lock
from axfuse.runtime.backends.base import Backend, Device

ENTRY_POINT_GROUP = "axfuse.backends"

_BUILT_IN = {
    "emulator": "axfuse.runtime.backends.emulated:Emulator",
    "metis": "axfuse.runtime.backends.metis.backend:Metis",
}

_instances: dict[str, Backend] = {}
_lock = fork_safe_lock()


def backend_names() -> list[str]:
    """The built-in back ends, and then those that other packages declare."""
    return list(dict.fromkeys((*_BUILT_IN, *_plug_ins())))


def is_backend(name: object) -> bool:
    return isinstance(name, str) and (name in _BUILT_IN or name in _plug_ins())


def get_backend(name: str) -> Backend:
    with _lock:
        if name not in _instances:
            _instances[name] = _instantiate(name)
        return _instances[name]


def working_backends() -> Iterator[Backend]:
    """Every back end that loads, with a warning for each that doesn't."""
    for name in backend_names():
        try:
            backend = get_backend(name)
        except ValueError as error:
            warnings.warn(str(error), stacklevel=2)
        else:
            yield backend


def present_devices() -> list[tuple[Backend, Device]]:
    """Every board. A back end without its driver has none; `axfuse devices` says why."""
    found = []
    for backend in working_backends():
        with suppress(Exception):
            found += [(backend, device) for device in backend.devices()]
    return found


@cache
def _plug_ins() -> Mapping[str, str]:
    from importlib.metadata import entry_points  # Slow, and the emulator has no need of it.

    return {x.name: x.value for x in entry_points(group=ENTRY_POINT_GROUP)}


def _instantiate(name: str) -> Backend:
    if not is_backend(name):
        raise ValueError(
            f"no back end is called {name!r}; install the package that provides it, "
            f"or use {' or '.join(map(repr, backend_names()))}"
        )
    reference = _BUILT_IN.get(name) or _plug_ins()[name]
    try:
        backend = pkgutil.resolve_name(reference)()
        if not isinstance(backend, Backend) or not backend.name == backend.target.name == name:
            raise TypeError(f"it must be a Backend which, like its target, is named {name!r}")
    except Exception as error:
        raise ValueError(
            f"the back end {name!r} ({reference}) failed to load: {error!r}; "
            "repair or uninstall its package"
        ) from error
    return backend
