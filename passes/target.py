"""Targets as data: what a device runs, and how it lays tensors out."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from axfuse.ir.dialects.onnx.opaque import Opaque
from axfuse.ir.dialects.tensor.base import TensorOperator
from axfuse.ir.dialects.tensor.catalog import TENSOR_OPERATORS
from axfuse.ir.dialects.tensor.composite import Composite
from axfuse.ir.graph import Node
from axfuse.ir.operator import Operator
from axfuse.passes.layout import fits_nchw
from axfuse.passes.manager import Pass

Constraint: TypeAlias = Callable[..., str | None]
"""Takes an operator and its inputs' shapes, and gives the reason to refuse it, if any."""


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
    any_layout: bool = False
    """Whether it rearranges tensors itself. If not, each node must be in NCHW form as it is."""
    precisions: tuple[str, ...] = ("int8",)
    legalizations: Sequence[Pass] | None = None
    """The passes that bend a graph to its operators, if the built-in ones don't suit them."""

    def refusal(self, node: Node) -> str | None:
        """Why the device cannot run this node, or `None` when it can."""
        operator = node.operator
        if isinstance(operator, Opaque):
            return f"the device cannot run this {operator.node.op_type}"
        if type(operator) not in self.operators:
            return f"the device has no {type(operator).__name__}"
        types = [value.type for value in (*node.inputs, *node.outputs)]
        for x in types:
            if x.dtype != np.float32 or not x.is_static or not x.size:
                return f"the device takes float32 tensors of a fixed shape, not {x}"
        if not (self.any_layout or fits_nchw(node)):
            return f"the device has no such {type(operator).__name__} on NCHW tensors"
        if not isinstance(operator, Composite) and not all(
            map(_is_finite, operator.parameters().values())
        ):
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
        any_layout=True,
        precisions=("int8", "int16"),
    )
}
