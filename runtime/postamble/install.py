"""Builds a declared tail, and puts it into a compiled model's graph."""

import inspect
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from axfuse.ir.dialects.device.boundary import TensorInfo
from axfuse.ir.dialects.fused.transfers import DepadDequantize
from axfuse.ir.graph import Builder, Graph, Node, Value
from axfuse.ir.interpreter import evaluate
from axfuse.ir.types import Array, TensorType
from axfuse.runtime.pipeline.origins import image_size
from axfuse.runtime.postamble.built_in import BuiltInKernel
from axfuse.runtime.postamble.declaration import Postamble
from axfuse.runtime.postamble.naming import is_built_in
from axfuse.runtime.postamble.steps import KernelTail, PinnedTail, as_list, check_results
from axfuse.runtime.postamble.tail import DeviceOutput, Tail


class FloatInfo(TensorInfo):
    """A tensor as `kernel=` receives it: float32 and NCHW, with no padding and a scale of 1."""

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.float32)

    def __repr__(self) -> str:
        return f"<{self.name!r} {TensorType(self.dtype, self.shape, 'NCHW')}>"


def install(model: Graph, postamble: Postamble) -> Graph:
    tail, cls = Tail(model), postamble.kernel_class()
    # Fusion will not touch this tail, so it gets the quick transfers now.
    substitutes = {
        model.producers[x.real]: Node(DepadDequantize(x.info), (x.buffer,), (x.real,))
        for x in tail.sources
    }
    substitutes |= {node: replace(node, operator=PinnedTail(node.operator)) for node in tail.steps}
    builder = Builder()
    builder.nodes += [substitutes.get(node, node) for node in model.nodes]
    outputs = model.outputs
    if cls is not None:
        results = builder.node(*_kernel_step(cls, postamble, tail)).outputs
        new = iter(results)
        merged = (next(new) if y in tail.results else y for y in outputs)
        outputs = results if tail.is_whole_result else tuple(merged)
    return builder.finish().between(model.inputs, outputs)


def _kernel_step(
    cls: type, postamble: Postamble, tail: Tail
) -> tuple[KernelTail, *tuple[Value, ...]]:
    """The operator and its inputs."""
    if not tail.sources or not tail.reads_only_the_device:
        cause = "also reads tensors from the host" if tail.sources else "reads none"
        raise ValueError(
            f"{cls.__name__} would receive only the device's outputs, and this model's tail "
            f"{cause}; leave using_postamble out, or cut the model before its tail"
        )
    fused = postamble.kernel is None
    infos = [x.info if fused else _float_info(x.info) for x in tail.sources]
    arguments = infos, *_model_size(tail.model.inputs)
    try:
        inspect.signature(cls.__init__).bind(None, *arguments, **postamble.params)  # type: ignore[misc]
    except TypeError as error:
        raise ValueError(
            f"cannot build {cls.__name__}(output_infos, model_width, model_height, ...) "
            f"from {postamble}: {error}"
        ) from None
    kernel = cls(*arguments, **postamble.params)
    if is_built_in(cls):
        step, sources = _proven(kernel, tail)
    else:
        was_cut = not tail.steps and tail.is_whole_result
        step, sources = KernelTail(kernel, None if was_cut else _types(tail)), tail.sources
    return step, *(x.buffer if fused else x.real for x in sources)


def _proven(kernel: BuiltInKernel, tail: Tail) -> tuple[KernelTail, Sequence[DeviceOutput]]:
    """The kernel, with its tensors in an order in which it gives what the default tail gives.

    Shapes cannot tell 64 classes from 16 bins of four sides, nor one decoding from another.
    """
    random = np.random.default_rng(0)
    probe = {x: random.integers(-128, 128, x.info.shape, np.int8) for x in tail.sources}
    results = as_list(kernel(*probe.values()))
    if tail.is_whole_result and not tail.computes:
        return KernelTail(kernel, tuple(map(TensorType.of, results))), tail.sources
    check_results(kernel, results, _types(tail))
    expected = evaluate(tail.graph, *(DepadDequantize(x.info)(codes) for x, codes in probe.items()))
    kernel.adopt(tail.operators)
    for order in list(kernel.orders()):
        sources = [tail.sources[index] for index in order]
        kernel.output_infos = tuple(x.info for x in sources)
        if all(map(_is_close, as_list(kernel(*(probe[x] for x in sources))), expected)):
            return KernelTail(kernel, _types(tail)), sources
    raise ValueError(
        f"{type(kernel).__name__} fits this model's shapes, but its tail computes something else; "
        "correct the parameters, or leave using_postamble out"
    )


def _is_close(a: Array, b: Array) -> bool:
    return bool(np.allclose(a, b, rtol=1e-3, atol=1e-5 * max(1, np.abs(b).max())))


def _types(tail: Tail) -> tuple[TensorType, ...]:
    return tuple(y.type for y in tail.results)


def _float_info(info: TensorInfo) -> TensorInfo:
    return FloatInfo(info.name, info.float_type.dims, ((0, 0),) * 4, 1.0, 0)


def _model_size(inputs: Sequence[Value]) -> tuple[int, int]:
    """The first image's width and height; with no image, the first input's last two axes."""
    *_, height, width = 1, 1, *inputs[0].type.dims
    return next(filter(None, (image_size((x,)) for x in inputs)), (width, height))
