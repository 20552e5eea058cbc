"""`Pipeline.info()`. What cannot be read from the operators stays empty."""

from collections.abc import Iterable
from typing import Any

from axfuse.ir.dialects.pipeline.signature import Signature
from axfuse.ir.operator import Operator, is_built_in
from axfuse.runtime.formats.axe.schema import VERSION


def describe(operators: Iterable[Operator]) -> dict[str, Any]:
    """The task is that of the first `ax_<task>` operator, and the input that of the first model."""
    operators = list(operators)
    kinds = [operator.kind() for operator in operators if is_built_in(type(operator))]
    signatures = [getattr(operator, "signature", None) for operator in operators]
    shapes = [x.types[0].shape for x in signatures if isinstance(x, Signature) and x.types]
    shape = list(shapes[0] or ()) if shapes else []
    return {
        "name": "",
        "description": "",
        "task": next((kind[3:] for kind in kinds if kind.startswith("ax_")), ""),
        "schema_version": VERSION,
        "input_shape": shape,
        "input_format": _layout(shape),
    }


def _layout(shape: list[int | None]) -> str:
    if len(shape) != 4 or (first := shape[1] in (1, 3, 4)) == (shape[3] in (1, 3, 4)):
        return ""
    return "NCHW" if first else "NHWC"
