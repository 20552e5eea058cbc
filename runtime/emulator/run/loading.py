"""Loads a segment as native code, with NumPy for any layer that has no kernel."""

from collections.abc import Callable
from typing import Any

import numpy as np

from axfuse.ir.dialects.device.boundary import DeviceSegment, TensorInfo
from axfuse.ir.graph import Builder, Node, Value
from axfuse.ir.interpreter import as_result, run
from axfuse.ir.types import Array
from axfuse.runtime.emulator import kernels  # noqa: F401  Importing it registers every kernel.
from axfuse.runtime.emulator.kernel import has_kernel
from axfuse.runtime.emulator.run.executable import NativeSegment, checked
from axfuse.runtime.emulator.run.shortcuts import ShortcutRunner
from axfuse.runtime.jit.isa import select_isa


def load(segment: DeviceSegment) -> Callable[..., Any]:
    """A thread-safe callable with the arguments and the exact results of `segment`."""
    isa, nodes = select_isa(), segment.program.nodes
    if isa is None:
        return segment
    if all(has_kernel(node.operator) for node in nodes):
        return NativeSegment(segment, isa)
    # The dispatch loop cannot call Python, so the interpreter runs the layers one by one.
    layers = [
        NativeSegment(_single_layer(x), isa) if x.inputs and has_kernel(x.operator) else x.operator
        for x in nodes
    ]

    def layer_by_layer(*buffers: Array) -> Any:
        arrays = zip(checked(buffers, segment.inputs), segment.inputs, strict=True)
        results = run(segment.program, layers, [x[info.interior] for x, info in arrays])
        return as_result([info.pad(x) for x, info in zip(results, segment.outputs, strict=True)])

    return layer_by_layer


def with_shortcuts(loaded: Callable[..., Any]) -> Callable[..., Any]:
    """What `load` gave, as a callable that takes a pipeline's `Shortcuts` before the buffers."""
    if isinstance(loaded, NativeSegment):
        return ShortcutRunner(loaded)
    return lambda shortcuts, *buffers: loaded(*buffers)


def _single_layer(node: Node) -> DeviceSegment:
    def unpadded(value: Value) -> TensorInfo:
        return TensorInfo(
            node.label, value.type.dims, ((0, 0),) * 4, 1.0, 0, np.dtype(value.type.dtype)
        )

    builder = Builder()
    result = builder.add(node.operator, *(builder.input(x.type) for x in node.inputs))
    inputs = tuple(map(unpadded, node.inputs))
    return DeviceSegment(builder.finish(result), inputs, (unpadded(result),))
