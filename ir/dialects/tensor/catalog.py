"""Every tensor operator, for the tables that are derived from the classes."""

from inspect import getmembers, isabstract, isclass

from axfuse.ir.dialects.tensor import (
    channelwise,
    composite,
    movement,
    pointwise,
    reductions,
    spatial,
)
from axfuse.ir.dialects.tensor.base import TensorOperator

TENSOR_OPERATORS: tuple[type[TensorOperator], ...] = tuple(
    dict.fromkeys(
        kind
        for module in (channelwise, composite, movement, pointwise, reductions, spatial)
        for _, kind in getmembers(module, isclass)
        if issubclass(kind, TensorOperator)
        and not isabstract(kind)
        and kind is not pointwise.Binary
    )
)
