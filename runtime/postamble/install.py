"""Replaces a compiled model's default postamble with the one that the user declared."""

import inspect
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from axfuse.ir.dialects.device.boundary import TensorInfo
from axfuse.ir.dialects.fused.transfers import DepadDequantize
from axfuse.ir.dialects.onnx.host import OFFSETS
from axfuse.ir.graph import Builder, Graph, Node, Value
from axfuse.ir.interpreter import evaluate
from axfuse.ir.types import Array, TensorType, code_range
from axfuse.runtime.pipeline.origins import image_size
from axfuse.runtime.postamble.built_in import BuiltInKernel
from axfuse.runtime.postamble.declaration import Postamble
from axfuse.runtime.postamble.default import DefaultPostamble, DeviceOutput
from axfuse.runtime.postamble.naming import is_built_in
from axfuse.runtime.postamble.operators import (
    PinnedPostamble,
    PostambleKernel,
    as_list,
    check_results,
)


class FloatInfo(TensorInfo):
    """A tensor as `kernel=` receives it: float32 and NCHW, with no padding and a scale of 1."""

    def __repr__(self) -> str:
        return f"<{self.name!r} {TensorType(self.dtype, self.shape, 'NCHW')}>"


def install(model: Graph, postamble: Postamble) -> Graph:
    default, cls = DefaultPostamble(model), postamble.kernel_class()
    # Fusion skips a declared postamble, so its depad and dequantize nodes are fused here.
    substitutes = {
        model.producers[x.real]: Node(DepadDequantize(x.info), (x.buffer,), (x.real,))
        for x in default.sources
    }
    substitutes |= {
        node: replace(node, operator=PinnedPostamble(node.operator)) for node in default.steps
    }
    builder = Builder()
    builder.nodes += [substitutes.get(node, node) for node in model.nodes]
    outputs = model.outputs
    if cls is not None:
        results = builder.node(*_kernel_step(cls, postamble, default)).outputs
        new = iter(results)
        merged = (next(new) if y in default.results else y for y in outputs)
        outputs = results if default.gives_all_outputs else tuple(merged)
    return builder.finish().between(model.inputs, outputs)


def _kernel_step(
    cls: type, postamble: Postamble, default: DefaultPostamble
) -> tuple[PostambleKernel, *tuple[Value, ...]]:
    """The operator and its inputs."""
    if not default.sources or not default.reads_only_the_device:
        cause = "also reads tensors from the host" if default.sources else "reads none"
        raise ValueError(
            f"{cls.__name__} would receive only the device's outputs, and this model's tail "
            f"{cause}; leave using_postamble out, or cut the model before its tail"
        )
    if any(step.operator.name == OFFSETS for step in default.steps):
        raise ValueError(
            f"{cls.__name__} would miss the large offset that the compiler took off this model's "
            'outputs; leave using_postamble out, or compile with precision="int16"'
        )
    fused = postamble.kernel is None
    infos = [x.info if fused else _float_info(x.info) for x in default.sources]
    arguments = infos, *_model_size(default.model.inputs)
    try:
        inspect.signature(cls.__init__).bind(None, *arguments, **postamble.params)  # type: ignore[misc]
    except TypeError as error:
        raise ValueError(
            f"cannot build {cls.__name__}(output_infos, model_width, model_height, ...) "
            f"from {postamble}: {error}"
        ) from None
    kernel = cls(*arguments, **postamble.params)
    if is_built_in(cls):
        step, sources = _verified(kernel, default)
    else:
        was_cut = not default.steps and default.gives_all_outputs
        step, sources = PostambleKernel(kernel, None if was_cut else default.types), default.sources
    return step, *(x.buffer if fused else x.real for x in sources)


def _verified(
    kernel: BuiltInKernel, default: DefaultPostamble
) -> tuple[PostambleKernel, Sequence[DeviceOutput]]:
    """The kernel, and an order of its inputs in which it agrees with the default postamble.

    Both run on random codes, since shapes cannot tell 64 classes from 4 box sides of 16 bins.
    """
    random = np.random.default_rng(0)
    probe = {
        x: random.integers(*code_range(x.info.dtype), x.info.shape, x.info.dtype, endpoint=True)
        for x in default.sources
    }
    results = as_list(kernel(*probe.values()))
    if default.gives_all_outputs and not default.has_arithmetic:
        return PostambleKernel(kernel, tuple(map(TensorType.of, results))), default.sources
    check_results(kernel, results, default.types)
    expected = evaluate(default.graph, *(DepadDequantize(x.info)(probe[x]) for x in probe))
    kernel.read_constants(default.operators)
    for order in list(kernel.input_orders()):
        sources = [default.sources[index] for index in order]
        kernel.output_infos = tuple(x.info for x in sources)
        if all(map(_is_close, as_list(kernel(*(probe[x] for x in sources))), expected)):
            return PostambleKernel(kernel, default.types), sources
    raise ValueError(
        f"{type(kernel).__name__} fits this model's shapes, but its tail computes something else; "
        "correct the parameters, or leave using_postamble out"
    )


def _is_close(a: Array, b: Array) -> bool:
    return bool(np.allclose(a, b, rtol=1e-3, atol=1e-5 * max(1, np.abs(b).max())))


def _float_info(info: TensorInfo) -> TensorInfo:
    return FloatInfo(info.name, info.float_type.dims, ((0, 0),) * 4, 1.0, 0, np.dtype(np.float32))


def _model_size(inputs: Sequence[Value]) -> tuple[int, int]:
    """The first image's width and height; with no image, the first input's last two axes."""
    *_, height, width = 1, 1, *inputs[0].type.dims
    return next(filter(None, (image_size((x,)) for x in inputs)), (width, height))
