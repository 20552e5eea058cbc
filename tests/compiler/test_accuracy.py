"""The methods that keep accuracy, the report on it, and the warnings when it is lost."""

import json
import pickle
import warnings
from dataclasses import replace

import numpy as np
import pytest

from axfuse import compiler
from axfuse.compiler.calibration.reservoir import EFFORTS, SampleReservoir
from axfuse.compiler.report.comparison import Reference
from axfuse.ir.graph import Graph, Value
from axfuse.runtime import op
from support.networks import Network, run_float, run_reference, segments_of

pytestmark = pytest.mark.filterwarnings("error::UserWarning")
SHAPE = (1, 3, 16, 16)


def error(quantized, model, inputs):
    difference = run_reference(quantized, *inputs)[0] - run_float(model, *inputs)[0]
    return np.sqrt(np.mean(difference**2))


@pytest.mark.parametrize("group", [1, 24])
def test_weights_make_up_for_each_other(group):
    net = Network(x=(1, 24, 12, 12))
    # Rounding to nearest would drop every small weight.
    weight = np.full((24, 24 // group, 3, 3), 0.49 / 127)
    weight[:, 0, 1, 1] = 1
    model = net.model(net.Conv("x", weight, group=group))
    flat = [np.full((1, 24, 12, 12), x, np.float32) for x in np.linspace(-1, 1, 9)]
    layer = segments_of(compiler.quantize(model, flat))[0].program.nodes[0].operator
    assert np.abs(layer.weight.sum(axis=(1, 2, 3)) - 127 * weight[0].sum()).max() < 2


def test_a_flat_area_gets_a_code_of_its_own():
    net = Network(x=(1, 8, 32, 32))
    y = net.Relu(net.Conv("x", np.diag(np.linspace(1, 1.7, 8))[..., None, None]))
    model = net.model(net.Conv(y, np.eye(8)[..., None, None]))
    images = net.random.integers(0, 256, (4, 1, 8, 32, 32)).astype(np.float32)
    images[..., :16, :] = 30
    first = segments_of(compiler.quantize(model, images))[0].program.nodes[0].operator
    sums = first.accumulate(np.full((1, 1, 1, 8), 30 - 128, np.int8))
    gain, _ = (step.operands[1] for step in first.formula.steps)
    assert np.abs(sums * gain - np.rint(sums * gain)).max() < 0.15


def test_small_whole_numbers_are_not_taken_for_pixels():
    net = Network(x=SHAPE)
    model = net.model(net.conv("x", 3, 4))
    quantized = compiler.quantize(model, net.random.integers(0, 3, (4, *SHAPE)).astype(np.float32))
    assert error(quantized, model, net.samples(1, 0.5, 1.5)[0]) < 0.03


def test_calibrating_on_placeholders_warns():
    net = Network(x=SHAPE, state=SHAPE)
    model = net.model(net.Add(net.conv("x", 3, 4), net.conv("state", 3, 4)))
    with pytest.warns(UserWarning, match="^'state' never varied"):
        compiler.quantize(model, [(x, 0 * state) for x, state in net.samples()])


def test_the_reservoir_is_bounded_seeded_and_from_the_whole_stream():
    def select(memory):
        reservoir = SampleReservoir(replace(EFFORTS["default"], samples=8, memory=memory))
        for number in range(1000):
            reservoir.offer({"x": np.full(10, number, np.int64)})
        return [x[0] for (x,) in reservoir.samples]

    assert select(2**20) == select(2**20)
    assert [len(select(memory)) for memory in (2**20, 250, 1)] == [8, 3, 1]
    assert np.ptp(select(2**20)) > 500


def with_a_bad_layer():
    """Two huge weights cancel, and leave no codes for the others."""
    net = Network(x=SHAPE)
    weight = net.random.normal(0, 0.2, (8, 3, 3, 3))
    weight[1] = weight[0]
    y = net.Relu(net.Conv("x", weight, pads=[1] * 4))
    weight = net.random.normal(0, 0.3, (8, 8, 1, 1))
    weight[:, 0], weight[:, 1] = 300, -300
    y = net.Relu(net.Conv(y, weight, name="planted"))
    return net.model(net.conv(net.Relu(net.conv(y, 8, 8)), 8, 4)), net.samples()


def test_a_collapse_is_reported_and_the_first_layer_cures_it():
    model, samples = with_a_bad_layer()
    with pytest.warns(UserWarning, match=r"COLLAPSED.*'Conv6', channels 0:4.*keep_on_host"):
        broken = compiler.quantize(model, samples, compiler.CompilerConfig(precision="int8"))
    worst = broken.report.layers[0]
    assert worst.name == "planted"
    assert "'planted'" in str(pickle.loads(pickle.dumps(broken)).report)
    assert json.loads(json.dumps(broken.report.as_dict()))["groups"][0]["collapsed"]
    for names in ([worst.name], worst.keep_on_host):
        config = compiler.CompilerConfig(keep_on_host=names, precision="int8")
        cured = compiler.quantize(model, samples, config)
        assert error(cured, model, samples[0]) < error(broken, model, samples[0]) / 5


@pytest.mark.parametrize("fields_last", [False, True])
@pytest.mark.parametrize(("best", "collapsed"), [(0.9, True), (0.001, False)])
def test_boxes_do_not_hide_lost_scores(fields_last, best, collapsed):
    random = np.random.default_rng(0)
    rows = random.random((2, 1, 10, 100)) * np.array([640] * 4 + [best] * 6)[:, None]
    rows = rows.swapaxes(2, 3) if fields_last else rows
    reference = Reference.of("y", Value(), Graph((), (), ()), list(rows))
    groups = reference.compare(list(np.rint(rows / 2.5) * 2.5))
    assert [(x.start, x.stop, x.collapsed) for x in groups] == [(0, 4, False), (4, 10, collapsed)]


def pipeline_for(calibrated_white, white, fused):
    net = Network(x=SHAPE)
    images = net.random.integers(0, 256, (4, *SHAPE)).astype(np.float32) / (255 / calibrated_white)
    quantized = compiler.quantize(net.model(net.conv("x", 3, 4)), images)
    steps = [op.to_tensor()] if white == 1 else [op.to_image_tensor(), op.to_dtype()]
    return op.seq(*steps, quantized).optimized("cpu" if fused else "none")


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(("calibrated", "run"), [(1, 255), (255, 1), (1, 1), (255, 255)])
def test_another_input_scale_warns_once_and_a_dark_frame_never(calibrated, run, fused):
    frame = np.random.default_rng(0).integers(0, 256, (16, 16, 3), np.uint8)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        pipeline = pipeline_for(calibrated, run, fused)
        for image in (frame * 0, frame % 2, frame, frame):
            pipeline(image)
    assert ["calibrated range" in str(x.message) for x in caught] == [True] * (calibrated != run)
