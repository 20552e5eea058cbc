"""The private parts of PyTorch's ONNX exporter. No public call says which operators it has."""

import inspect
from functools import cache
from typing import Any

import torch

from axfuse.ir.errors import CompileError

_OLDEST_TESTED, _NEWEST_TESTED = "2.9", "2.13"


class Exporter:
    def __init__(self) -> None:
        try:
            from torch.onnx._internal.exporter import _dispatching, _fx_passes, _registration

            self._registry = _registration.ONNXRegistry.from_torchlib()
            self._decompose = _fx_passes.decompose_with_registry
            self._dispatch = _dispatching.dispatch
            for function in (self._decompose, self._dispatch):
                inspect.signature(function).bind(None, self._registry)
        except (ImportError, AttributeError, TypeError) as error:
            raise CompileError(
                f"the ONNX exporter of PyTorch {torch.__version__} is not as axfuse knows it "
                f"({error}); install a tested release, {_OLDEST_TESTED} to {_NEWEST_TESTED}, or "
                "export the model with torch.onnx.export and compile that file"
            ) from error

    def decompose(self, program: Any) -> Any:
        return self._decompose(program, self._registry)

    def translates(self, node: Any) -> bool:
        return self._dispatch(node, self._registry)[0] is not None


exporter = cache(Exporter)
