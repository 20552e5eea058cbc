"""Targets as data: what a device runs, and how it lays tensors out."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from axfuse.ir.dialects.onnx.opaque import Opaque
from axfuse.ir.dialects.tensor.base import TensorOperator
from axfuse.ir.dialects.tensor.catalog import TENSOR_OPERATORS
from axfuse.ir.graph import Node
from axfuse.ir.operator import Operator

Constraint: TypeAlias = Callable[..., str | None]
"""Takes an operator and its inputs' NCHW shapes, and gives the reason to refuse it, if any."""


@dataclass(frozen=True, eq=False)
class Target:
    name: str
    cores: int
    image_channels: int
    """An input of up to this many channels is an image, and is padded to this many."""
    row_alignment: int
    """An image's rows are padded to a multiple of this many bytes."""
    input_channel_alignment: int
    output_channel_alignment: int
    operators: Mapping[type[Operator], Constraint]

    def refusal(self, node: Node) -> str | None:
        """Why the device cannot run this node, or `None` when it can."""
        operator = node.operator
        if isinstance(operator, Opaque):
            return f"the device cannot run this {operator.node.op_type}"
        if type(operator) not in self.operators:
            return f"the device has no {type(operator).__name__}"
        types = [value.type for value in (*node.inputs, *node.outputs)]
        for x in types:
            if x.dtype != np.float32 or not x.is_static or len(x.dims) != 4 or not x.size:
                return f"the device takes fixed 4-D float32 tensors, not {x}"
        if len({x.dims[0] for x in types}) > 1:
            return "the device cannot change the batch size"
        if not all(map(_is_finite, operator.parameters().values())):
            return "its constants are not all finite"
        return self.operators[type(operator)](operator, *(x.type.dims for x in node.inputs))


def _is_finite(parameter: Any) -> bool:
    return not isinstance(parameter, float | np.ndarray) or bool(np.isfinite(parameter).all())


TARGETS: Mapping[str, Target] = {
    "emulator": Target(
        name="emulator",
        cores=4,
        image_channels=4,
        row_alignment=64,
        input_channel_alignment=4,
        output_channel_alignment=64,
        # Each tensor operator states what its own lowering needs.
        operators={
            x: x.refusal for x in TENSOR_OPERATORS if x.refusal is not TensorOperator.refusal
        },
    )
}
