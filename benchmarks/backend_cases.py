"""Puts ONNX's own test cases for the device's operators through compile and load.

Each case is calibrated on its own input. Weights, sizes and bounds become initializers, as they
are in an exported model. `--list` prints every case that is not simply right.
"""

import copy
import sys
import tempfile
import warnings
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from onnx import ModelProto, TensorProto, helper, numpy_helper
from onnx.backend.test.case.node import collect_testcases
from onnx.backend.test.case.test_case import TestCase

from axfuse import compiler
from axfuse.ir.dialects.onnx.session import open_session
from axfuse.runtime import op

JOINS = {"Add", "Sub", "Mul", "Min", "Max", "Sum", "Mean", "Concat"}
ELEMENTWISE = (JOINS - {"Concat"}) | {
    *("Relu", "LeakyRelu", "PRelu", "Elu", "Clip", "Sigmoid", "HardSigmoid", "HardSwish", "Tanh"),
    *("Softplus", "Mish", "Erf", "Gelu", "Neg", "Abs", "Selu", "Celu", "Swish", "Div", "Pow"),
}
OPERATORS = ELEMENTWISE | {
    *("Conv", "ConvTranspose", "Gemm", "MatMul", "BatchNormalization"),
    *("MaxPool", "AveragePool", "GlobalMaxPool", "GlobalAveragePool"),
    *("Concat", "Split", "Slice", "Pad", "Resize", "Upsample"),
}
VERDICTS = ("device", "host", "refused", "WRONG")
# Rounding the input, the weights and the result each costs about a step of 1/255 of the range.
DEVICE_TOLERANCE = 0.02


def device_cases() -> list[TestCase]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # Some cases overflow on purpose.
        cases = sorted(collect_testcases(), key=lambda case: case.name)
    return [
        case
        for case in cases
        if len(nodes := case.model.graph.node) == 1
        and nodes[0].op_type in OPERATORS
        and "expanded" not in case.name
    ]


def as_array(x: Any) -> Any:
    return numpy_helper.to_array(x) if isinstance(x, TensorProto) else np.asarray(x)


def as_exported(case: TestCase) -> tuple[ModelProto, list[Any], list[Any]]:
    """The model with its weights inside, its remaining inputs, and the expected outputs."""
    model = copy.deepcopy(case.model)
    inputs, outputs = (list(map(as_array, side)) for side in case.data_sets[0])
    free = len(inputs) if model.graph.node[0].op_type in JOINS else 1
    for declared, array in zip(model.graph.input[free:], inputs[free:], strict=True):
        model.graph.initializer.append(numpy_helper.from_array(array, declared.name))
    del model.graph.input[free:]
    return model, list(map(widened, inputs[:free])), list(map(widened, outputs))


def widened(x: Any) -> Any:
    return x.astype(np.float32) if x.dtype.name in ("float16", "bfloat16") else x


def as_feature_maps(case: TestCase) -> TestCase | None:
    """An element-wise case with its tensors as 4-D maps, the only kind that the device takes."""
    model, inputs, outputs = as_exported(case)
    shapes = {x.shape for x in (*inputs, *outputs)}
    if (
        model.graph.node[0].op_type not in ELEMENTWISE
        or any(np.prod(x.dims) > 1 for x in model.graph.initializer)
        or len(shapes) > 1
        or not 0 < len(shape := shapes.pop()) < 4
    ):
        return None
    lifted, shape = copy.deepcopy(case), (1,) * (4 - len(shape)) + shape
    graph, (given, expected) = lifted.model.graph, lifted.data_sets[0]
    for declared in (*graph.input[: len(inputs)], *graph.output):
        element = declared.type.tensor_type.elem_type
        declared.type.CopyFrom(helper.make_tensor_type_proto(element, shape))
    given = [*(x.reshape(shape) for x in inputs), *given[len(inputs) :]]
    lifted.data_sets = [(given, [as_array(y).reshape(shape) for y in expected])]
    lifted.name += " as a map"
    return lifted


def agrees(actual: list[Any], expected: list[Any], share: float) -> bool:
    def near(ours: Any, theirs: Any) -> bool:
        if (ours.shape, ours.dtype) != (theirs.shape, theirs.dtype):
            return False
        if theirs.dtype.kind != "f":
            return np.array_equal(ours, theirs)
        span = np.ptp(np.append(theirs[np.isfinite(theirs)], 0))
        return np.allclose(ours, theirs, rtol=1e-3, atol=share * span + 1e-6, equal_nan=True)

    return len(actual) == len(expected) and all(map(near, actual, expected))


def judge(case: TestCase) -> tuple[str, str]:
    """One of the verdicts, and a remark."""
    model, inputs, expected = as_exported(case)
    try:
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            path = compiler.build(model, Path(folder, "case.axm"), calibration=[tuple(inputs)])
            result = op.load(path)(*inputs)
    except compiler.CompileError as error:
        return "refused", str(error)
    actual = list(result) if isinstance(result, tuple) else [result]
    place, share = ("device", DEVICE_TOLERANCE) if compiler.check(model).segments else ("host", 0.0)
    if case.model.graph.input[0].type.tensor_type.elem_type == TensorProto.BFLOAT16:
        share += 2**-8  # The case's own answer is rounded to 8 bits.
    if agrees(actual, expected, share):
        return place, ""
    feed = {x.name: array for x, array in zip(model.graph.input, inputs, strict=True)}
    if agrees(actual, open_session(model, optimize=False).run(None, feed), share):
        return place, "follows onnxruntime, which differs from the case"
    return "WRONG", f"on the {place}"


def report(title: str, cases: Iterable[TestCase]) -> int:
    """Prints a table, and returns the number of wrong answers."""
    counts: dict[str, Counter[str]] = defaultdict(Counter)
    for case in cases:
        verdict, remark = judge(case)
        counts[case.model.graph.node[0].op_type][verdict] += 1
        if verdict == "WRONG" or (remark and "--list" in sys.argv):
            print(f"{case.name}: {verdict}: {remark}")
    total = sum(counts.values(), Counter())
    print(f"\n| {title} | {' | '.join(VERDICTS)} |\n{'|---' * 5}|")
    for name, count in (*sorted(counts.items()), ("All", total)):
        print(f"| {name} | {' | '.join(str(count[verdict]) for verdict in VERDICTS)} |")
    return total["WRONG"]


if __name__ == "__main__":
    cases = device_cases()
    wrong = report("As written", cases)
    wrong += report("As feature maps", filter(None, map(as_feature_maps, cases)))
    sys.exit(wrong > 0)
