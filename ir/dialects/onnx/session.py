"""Opens onnxruntime sessions, all with the same settings."""

import ctypes
import os
from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING, Any
from weakref import WeakSet

import numpy as np
import onnx
from onnx import ModelProto, helper

from axfuse.ir.dialects.onnx.protos import default_opset, make_model
from axfuse.ir.support.threads import after_fork, process_lock, thread_count

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

# onnxruntime reads this on import. Without it, it contacts its collector even with events off.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

# Every onnxruntime that axfuse accepts reads these. Newer ones are tried before they are used.
_SAFE_IR_VERSION, _SAFE_OPSET = 10, 22
_VERSIONS_TRIED = 30
_CPU = "CPUExecutionProvider"
_FATAL_ONLY = 4

_sessions: "WeakSet[InferenceSession]" = WeakSet()


def _keep_forever() -> None:
    """Freeing a session waits for its threads, which a forked child doesn't have."""
    for session in _sessions:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(session))  # A list would be freed at exit.


after_fork(_keep_forever)


def open_session(
    model: ModelProto,
    *,
    optimize: bool,
    provider: str | None = None,
    threads: int | None = None,
) -> "InferenceSession":
    """Without `optimize`, every node runs as it is written."""
    return _open(_readable(model), optimize, provider or _CPU, threads or thread_count())


class LazySession:
    """Runs a model, as it is written, in a session that opens on first use. Thread-safe."""

    def __init__(self, make: Callable[[], ModelProto]) -> None:
        self._make = make
        self._lock = process_lock()
        self._opened: tuple[InferenceSession, list[str]] | None = None

    def run(self, inputs: Sequence[Any]) -> list[Any]:
        with self._lock():
            if self._opened is None:
                model = self._make()
                names = [value.name for value in model.graph.input]
                self._opened = open_session(model, optimize=False), names
        session, names = self._opened
        if len(inputs) != len(names):
            raise ValueError(f"{len(names)} inputs are needed, not {len(inputs)}")
        return list(session.run(None, dict(zip(names, map(_feed, inputs), strict=True))))

    def __reduce__(self) -> tuple[Any, ...]:
        return LazySession, (self._make,)


def _feed(value: Any) -> Any:
    return np.asarray(value, order="C") if isinstance(value, np.ndarray | np.generic) else value


def _open(model: ModelProto, optimize: bool, provider: str, threads: int) -> "InferenceSession":
    import onnxruntime  # Slow to import, and a fused pipeline may never need it.

    if provider not in (available := onnxruntime.get_available_providers()):
        raise ValueError(f"onnxruntime has no provider {provider!r}; it has {', '.join(available)}")
    onnxruntime.disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    levels = onnxruntime.GraphOptimizationLevel
    options.graph_optimization_level = levels.ORT_ENABLE_ALL if optimize else levels.ORT_DISABLE_ALL
    options.intra_op_num_threads = threads
    options.inter_op_num_threads = 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.log_severity_level = _FATAL_ONLY  # Errors arrive as exceptions.
    providers = list(dict.fromkeys((provider, _CPU)))
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, providers=providers)
    _sessions.add(session)
    return session


def _readable(model: ModelProto) -> ModelProto:
    """The onnx package stamps models with versions that onnxruntime may not know yet."""
    ir_version = min(model.ir_version, _SAFE_IR_VERSION + _VERSIONS_TRIED)
    opset = min(default_opset(model), _SAFE_OPSET + _VERSIONS_TRIED)
    while ir_version > _SAFE_IR_VERSION and not _reads(ir_version, _SAFE_OPSET):
        ir_version -= 1
    while opset > _SAFE_OPSET and not _reads(_SAFE_IR_VERSION, opset):
        opset -= 1
    if (ir_version, opset) == (model.ir_version, default_opset(model)):
        return model
    older = ModelProto()
    older.CopyFrom(model)
    older.ir_version = ir_version
    for imports in (older.opset_import, *(function.opset_import for function in older.functions)):
        for entry in imports:
            if entry.domain in ("", "ai.onnx"):
                entry.version = opset
    return older


@cache
def _reads(ir_version: int, opset: int) -> bool:
    x, y = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]) for name in "xy")
    probe = make_model([helper.make_node("Identity", ["x"], ["y"])], [x], [y], [], {"": opset})
    probe.ir_version = ir_version
    try:
        _open(probe, False, _CPU, 1)
    except Exception:  # onnxruntime's errors share no narrower base class.
        return False
    return True
