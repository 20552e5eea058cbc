"""The graphs between the compile passes."""

from dataclasses import replace

import numpy as np
import pytest

from axfuse import compiler
from axfuse.compiler import pipeline
from axfuse.compiler.calibration.reservoir import EFFORTS, SampleReservoir
from axfuse.compiler.calibration.samples import Sample
from axfuse.compiler.quantization.ranges import with_scales
from axfuse.compiler.stages import all_stages
from axfuse.ir import VerificationError, evaluate, verify
from axfuse.ir.dialects.onnx.reader import from_onnx
from axfuse.ir.region import map_regions
from axfuse.ir.types import Quantization
from axfuse.passes import run_passes
from axfuse.passes.partition import DeviceRegion
from axfuse.passes.rule import name_of
from axfuse.passes.target import TARGETS
from support.networks import Network, run_float


@pytest.fixture(scope="module")
def compiled():
    """A model, an input, and the graph after each pass."""
    net = Network(x=(1, 3, 8, 8))
    model = net.model(net.Sin(net.MaxPool(net.Relu(net.conv("x", 3, 4)), kernel_shape=[2, 2])))
    data = net.random.normal(size=(4, 1, 3, 8, 8)).astype(np.float32)
    target, source = TARGETS["emulator"], from_onnx(model)
    config, reservoir = compiler.CompilerConfig(), SampleReservoir(EFFORTS["default"])
    steps = [
        *pipeline.legalization(config, target, False, []),
        *pipeline.placement(config, target, {}),
        *pipeline.observation([Sample("", x) for x in data], reservoir),
        *pipeline.calibration(reservoir, True),
        *pipeline.quantization(config, (), {}, True, False),
        *pipeline.layout(target, source.output_names),
    ]
    graph, graphs = source.graph, {}
    for step in steps:
        graph = graphs[name_of(step)] = run_passes(graph, [step])
    return model, data[0], graphs


def test_the_graph_computes_the_model_after_every_pass(compiled):
    model, x, graphs = compiled
    (expected,) = run_float(model, x)
    for name, graph in graphs.items():
        tolerance = 0.1 if name == "lay_out" else 1e-5
        np.testing.assert_allclose(evaluate(graph, x)[0], expected, atol=tolerance)


@pytest.mark.parametrize(
    ("before", "name", "text"),
    [
        ("legalize", "partition", "device_region("),
        ("partition", "form_stages", "stage("),
        ("form_stages", "collect_ranges", " in 0.."),
        ("mark_logits", "choose_scales", "NCHW int8<scale "),
        ("round_weights", "lower", "int8[1,8,8,4] NHWC int8<scale "),
        ("lower", "lay_out", "padded"),
    ],
)
def test_printing_shows_what_a_pass_adds(compiled, before, name, text):
    graphs = compiled[2]
    assert text in str(graphs[name]) and text not in str(graphs[before])


@pytest.mark.parametrize(
    ("scale", "message"),
    [([1, 1, 1], "number of scales"), ([1, 0, 1, 1], "not finite"), ([1] * 4, "other scales")],
)
def test_the_verifier_checks_scales(compiled, scale, message):
    lowered = compiled[2]["lower"]
    value = all_stages(lowered)[0].output
    grid = Quantization(np.float32(scale), np.zeros(len(scale), np.int8))
    with pytest.raises(VerificationError, match=message):
        verify(map_regions(lowered, DeviceRegion, lambda x: with_scales(x, {value: grid})))


def test_the_verifier_checks_the_layout_of_codes(compiled):
    graph = compiled[2]["lay_out"]
    first, *rest = graph.nodes
    wrong = replace(first.output, type=replace(first.output.type, padding=((0, 0),) * 4))
    nodes = (replace(first, outputs=(wrong,)), *(x.reading({first.output: wrong}) for x in rest))
    with pytest.raises(VerificationError, match="quantize gives"):
        verify(replace(graph, nodes=nodes))
