"""Imports the vendor's modules, and translates their exceptions."""

import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_PACKAGES = {"runtime": "axelera-rt", "compiler": "axelera-devkit"}
_REMEDIES = {
    "ConnectionError": "check the board and its driver with the SDK's axdevice command",
    "DeviceInUse": "stop the process that holds its cores, or choose another board",
    "IncompatibleDevice": "compile the model again with the SDK release that suits this board",
    "InvalidConfiguration": "choose a value that the board supports",
    "NotImplemented": "upgrade the Voyager SDK",
}


def require(part: str) -> Any:
    """`axelera.runtime` or `axelera.compiler`, or a module in one of them."""
    try:
        return importlib.import_module(f"axelera.{part}")
    except (ImportError, OSError) as error:  # OSError: a native library failed to load.
        package = _PACKAGES[part.partition(".")[0]]
        raise ImportError(
            f"the metis back end needs axelera.{part} ({error}); install {package} from "
            "Axelera's Voyager SDK (https://github.com/axelera-ai-hub/voyager-sdk), "
            "or compile with target='emulator'"
        ) from error


@contextmanager
def translating_errors(task: str) -> Iterator[None]:
    """A refused setting is a `ValueError`, and any other failure a `RuntimeError`."""
    try:
        yield
    except Exception as error:  # The vendor documents no base class.
        kind = type(error).__name__
        remedy = _REMEDIES.get(kind, "see the Voyager SDK's documentation of this error")
        ours = ValueError if kind == "InvalidConfiguration" else RuntimeError
        raise ours(f"the Voyager SDK failed to {task} ({kind}: {error}); {remedy}") from error


@contextmanager
def vendor_context(task: str) -> Iterator[Any]:
    """A vendor context that lasts for one task."""
    runtime = require("runtime")
    with translating_errors(task), runtime.Context() as context:
        yield context
