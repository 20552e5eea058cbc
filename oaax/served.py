"""A model file as the interface sees it: named tensors in, and named tensors out."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from axfuse.ir.errors import FormatError
from axfuse.ir.operator import Operator
from axfuse.ir.types import Array, TensorType
from axfuse.oaax.channel import TYPE_CODES, sizes
from axfuse.runtime.loading import load
from axfuse.runtime.models.compiled import CompiledModel
from axfuse.runtime.pipeline.structure import Seq

Named = list[tuple[str, TensorType]]


class ServedModel:
    def __init__(self, path: Path, trust: bool) -> None:
        loaded = load(path, trust=trust)
        model = _only_model(loaded).model
        self.output_names = model.output_names
        self.inputs: Named = [(x.name, x.type) for x in model.graph.inputs]
        types = [x.type for x in model.graph.outputs]
        self.outputs: Named = list(zip(self.output_names, types, strict=True))
        for name, tensor in self.inputs + self.outputs:
            if tensor.dtype not in TYPE_CODES:
                raise FormatError(
                    f"{name!r} is not a tensor of plain numbers, and OAAX cannot carry strings, "
                    "maps or sequences; export the model without it"
                )
        self._pipeline = loaded.optimized()

    def __call__(self, inputs: Mapping[str, Array]) -> list[Array]:
        result = self._pipeline(*(inputs[name] for name, _ in self.inputs))
        return [np.asarray(x) for x in (result if len(self.outputs) > 1 else [result])]

    def info(self) -> dict[str, Any]:
        return {"inputs": _listed(self.inputs), "outputs": _listed(self.outputs)}


def _listed(tensors: Named) -> list[dict[str, Any]]:
    return [
        {"name": name, "dtype": TYPE_CODES[np.dtype(x.dtype)], "shape": sizes(x)}
        for name, x in tensors
    ]


def _only_model(step: Operator) -> CompiledModel:
    while isinstance(step, Seq) and len(step.steps) == 1:
        step = step.steps[0]
    if not isinstance(step, CompiledModel) or step.using_postamble:
        raise FormatError(
            "OAAX runs a package only if its one step is a compiled model with its own outputs; "
            "load the model's .axm, or the file that `axfuse oaax convert` writes"
        )
    return step
