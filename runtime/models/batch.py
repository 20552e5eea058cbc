"""Makes a model that was exported for a fixed batch take one photo."""

import warnings

import numpy as np
import onnx
from onnx import ModelProto, helper, numpy_helper

from axfuse.ir.dialects.onnx.reader import inputs_of
from axfuse.ir.dialects.onnx.upgrade import upgrade
from axfuse.runtime.models.onnx import OnnxModel

_SHAPE_INPUTS = {"Reshape": 1, "Resize": 3, "Expand": 1}


def for_one_photo(model: ModelProto) -> ModelProto:
    """Any other model stays as it is."""
    match [type.shape for _, type in inputs_of(model)]:
        case [(int(batch), 1 | 3 | 4, int(), int())] if batch > 1:
            repeating, divided = _repeating(model, batch), _divided(model, batch)
        case _:
            return model
    if _agree(repeating, divided):
        return divided
    warnings.warn(
        f"the model's batch of {batch} is part of its constants, so it runs each photo {batch} "
        "times; export it with a batch of 1 for speed",
        stacklevel=1,
    )
    return repeating


def _single(model: ModelProto) -> ModelProto:
    """A copy that declares a batch of one, and no other size."""
    single = ModelProto()
    single.CopyFrom(model)
    _image(single).type.tensor_type.shape.dim[0].dim_value = 1
    del single.graph.value_info[:]
    for output in single.graph.output:
        if output.type.tensor_type.HasField("shape"):
            output.type.tensor_type.ClearField("shape")
    return single


def _image(model: ModelProto) -> onnx.ValueInfoProto:
    ((name, _),) = inputs_of(model)
    return next(x for x in model.graph.input if x.name == name)


def _divided(model: ModelProto, batch: int) -> ModelProto:
    """Exporters write the batch as the first number of constant shapes."""
    model = _single(model)
    constants = {x.name: x for x in model.graph.initializer}
    constants |= {
        x.output[0]: x.attribute[0].t for x in model.graph.node if x.op_type == "Constant"
    }
    batched = {_image(model).name}
    for node in list(model.graph.node):
        if batched.isdisjoint(node.input):
            continue
        batched.update(node.output)
        place = _SHAPE_INPUTS.get(node.op_type, len(node.input))
        known = constants.get(node.input[place]) if place < len(node.input) else None
        shape = numpy_helper.to_array(known).copy() if known and any(known.dims) else np.zeros(1)
        if shape[0] > 0 and shape[0] % batch == 0:
            shape[0] //= batch
            node.input[place] = _add_constant(model, f"{node.output[0]}/shape", shape)
    return model


def _repeating(model: ModelProto, batch: int) -> ModelProto:
    """Gives the model the photo in every place of its batch, and takes the first results."""
    model = _single(upgrade(model))
    graph, image = model.graph, _image(model).name
    inner = {x.name: f"{x.name}/batch" for x in (*graph.output, _image(model))}
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = [inner.get(name, name) for name in names]
    graph.node.insert(0, helper.make_node("Concat", [image] * batch, [inner[image]], axis=0))
    span = [_add_constant(model, f"{image}/{x}", np.array([x], np.int64)) for x in (0, 1)]
    graph.node.extend(
        helper.make_node("Slice", [inner[x.name], *span], [x.name]) for x in graph.output
    )
    return model


def _add_constant(model: ModelProto, name: str, value: np.ndarray) -> str:
    model.graph.initializer.append(numpy_helper.from_array(value, name))
    return name


def _agree(reference: ModelProto, candidate: ModelProto) -> bool:
    expected = OnnxModel(reference.SerializeToString())
    (type,) = expected.signature.types
    photo = np.random.default_rng(0).random(type.dims).astype(type.dtype)
    try:
        results = expected(photo), OnnxModel(candidate.SerializeToString())(photo)
    except Exception:  # onnxruntime's errors share no narrower base class.
        return False
    ours, theirs = (x if isinstance(x, tuple) else (x,) for x in results)
    pairs = zip(ours, theirs, strict=True)
    return all(a.shape == b.shape and np.allclose(a, b, 1e-2, 1e-3) for a, b in pairs)
