"""Skipping the border's rows and the heads' unread pixels changes no bit that is read."""

import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from axfuse import compiler
from axfuse.ir.dialects.device import layers
from axfuse.ir.dialects.fused.shortcuts import Border, Demand, Level, Shortcuts
from axfuse.ir.dialects.tensor.windows import Window
from axfuse.ir.graph import Builder
from axfuse.ir.types import tensor
from axfuse.passes.testing.network import Network
from axfuse.passes.testing.yolo import Yolo, backbone
from axfuse.runtime import op
from axfuse.runtime.emulator.run import executable, shortcuts
from axfuse.runtime.emulator.run.executable import NativeSegment
from axfuse.runtime.emulator.shortcuts.border import KeptBorder
from axfuse.runtime.emulator.shortcuts.on_demand import OnDemand
from support import programs
from support.guards import Guards, assert_same_bits, run_guarded
from support.isas import BEST
from support.pipelines import assert_same_rows, noise

SAME = Window((3, 3), pads=(1, 1, 1, 1))


@pytest.fixture(autouse=True, scope="module")
def _however_small():
    with patch.object(shortcuts, "MIN_COST", 0), patch.object(executable, "WORK_PER_THREAD", 1):
        yield


def fresh_runs(segment):
    """Runs with shortcuts in memory that is full of marks, so that stale results cannot pass."""
    runner = shortcuts.ShortcutRunner(NativeSegment(segment, BEST))

    def run(found, buffer, threads=1):
        while not runner._plans.get(found):
            runner(found, buffer)
        runner._plans[found]._native._idle_workspaces.clear()
        with patch.dict(os.environ, AXFUSE_THREADS=str(threads)):
            return run_guarded(lambda x: runner(found, x), [buffer], Guards())

    return run


def spying(cls, method, seen):
    """Collects what a method returns."""
    real = getattr(cls, method)
    return patch.object(cls, method, lambda *args: seen.append(real(*args)) or seen[-1])


def convolved(rng, builder, weights, x, channels, window, *others, depthwise=False):
    dtypes, residuals = (np.int8, weights, np.int8), [np.int8] * len(others)
    layer = programs.conv(rng, x.type.dims[3], channels, window, residuals, depthwise, dtypes)
    return builder.add(layer, x, *others)


@pytest.fixture(scope="module", params=[np.int8, np.int16])
def trunk(request):
    """Strides, dilation, uneven padding, a residual, pools, a split, and flipped rows."""
    rng, builder = np.random.default_rng(0), Builder()

    def conv(x, *rest, **options):
        return convolved(rng, builder, request.param, x, 32, *rest, **options)

    x = conv(builder.input(tensor(np.int8, 1, 203, 150, 3)), Window((4, 3), (2, 1), (0, 1, 3, 1)))
    y = conv(conv(x, SAME), Window((3, 1), pads=(2, 0, 2, 0), dilations=(2, 1)), x, depthwise=True)
    after_relu = np.full(32, -120, np.int8)  # So that it spills, where the CPU's bytes saturate.
    y = builder.add(replace(programs.conv(rng, 32, 32, Window((1, 1))), zero_point=after_relu), y)
    half = builder.add(layers.Channels(8, 24), x)
    joined = builder.add(layers.Concat(), half, builder.add(layers.MaxPool(SAME), y), y)
    z = conv(joined, Window((1, 1), (3, 2)))
    z = builder.add(layers.Map(programs.formula(rng, 2, 32)), z, conv(z, SAME))
    rows, columns = (np.arange(n, dtype=np.int32) for n in z.type.dims[1:3])
    flipped = builder.add(layers.Sample(rows[::-1].copy(), columns, np.zeros(32, np.int8)), z)
    segment = programs.segment_of(builder, [conv(flipped, SAME), half], rng)
    return segment, NativeSegment(segment, BEST), fresh_runs(segment)


def ends_within(size):
    return st.tuples(*[st.integers(0, size)] * 2).map(sorted) | st.just((0, size))


@settings(max_examples=60)
@given(rows=ends_within(203), columns=ends_within(150), threads=st.integers(1, 4))
def test_an_image_anywhere_in_the_border(trunk, rows, columns, threads):
    (segment, plain, run), (top, bottom), (left, right) = trunk, rows, columns
    codes = np.full((1, 203, 150, 3), (5, -7, 100), np.int8)
    image = codes[:, top:bottom, left:right]
    image[...] = np.random.default_rng(top).integers(-128, 128, image.shape)
    buffer, spans = segment.inputs[0].pad(codes), []
    with spying(KeptBorder, "argument", spans):
        assert_same_bits(run(Shortcuts(Border((5, -7, 100))), buffer, threads), plain(buffer))
    if top <= 101 < bottom and left <= 75 < right:
        skipped = (max(0, margin // 4 * 4 - 1) for margin in (left, 150 - right))
        assert tuple(spans[-1][0]) == (max(0, top // 2 - 1), (bottom + 1) // 2, *skipped)


@pytest.fixture(
    scope="module",
    params=[(np.int8, 21, 30), (np.int16, 21, 30), (np.int8, 19, 13)],
)
def head(request):
    """Outputs: scores joined to a branch, a branch with a residual, and one that is read whole."""
    rng, builder, (weights, *size) = np.random.default_rng(1), Builder(), request.param
    conv = partial(convolved, rng, builder, weights)
    x = builder.input(tensor(np.int8, 1, *size, 32))
    shared = conv(x, 32, Window((1, 1)))
    a = conv(shared, 32, SAME)
    b = conv(a, 32, Window((3, 2), pads=(0, 2, 4, 0), dilations=(2, 2)), depthwise=True)
    b = builder.add(layers.Map(programs.formula(rng, 2, 32)), conv(b, 32, SAME, a), shared)
    scores = builder.add(layers.Channels(3, 22), x)
    joined = builder.add(layers.Concat(), conv(a, 5, Window((1, 1))), scores)
    segment = programs.segment_of(builder, [joined, b, conv(shared, 3, SAME)], rng)
    return segment, fresh_runs(segment)


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("share", [0, 0.003, 0.03, 0.1, 0.3, 1])
def test_heads_are_right_wherever_a_score_passes(head, share, threads):
    (segment, run), rng = head, np.random.default_rng(threads)
    codes = rng.integers(-128, 100, segment.inputs[0].unpadded_shape, np.int8)
    passing = rng.random(codes.shape[:3]) < share
    passing[0, [0, -1], [-1, 0]] = share > 0
    codes[*passing.nonzero(), rng.integers(3, 22, passing.sum())] = 100
    level = Level((0, 1), tuple((0, channel) for channel in range(5, 24)))
    demand = Demand((level,), np.repeat(np.int16([100, 100]), 19))
    buffer, seen = segment.inputs[0].pad(codes), []
    with spying(OnDemand, "arguments", seen):
        results = run(Shortcuts(demand=demand), buffer, threads)
    (joined, branch, whole), expected = (
        [x[info.interior] for x, info in zip(side, segment.outputs, strict=True)]
        for side in (results, segment(buffer))
    )
    assert_same_bits((joined[passing], branch[passing]), tuple(x[passing] for x in expected[:2]))
    assert_same_bits((joined[..., 5:], whole), (expected[0][..., 5:], expected[2]))
    listed, dense = seen[-1][0].reshape(5, 2, 4)[..., 1].T > 0
    assert (listed.all(), dense.all()) == (0 < share <= 0.003, share == 1) or 0.003 < share < 1
    assert (listed ^ dense).all() or not (share or listed.any() or dense.any())


@pytest.mark.parametrize("weights", [np.int8, np.int16])
@pytest.mark.parametrize("size", [(1, 300), (2, 300), (300, 1), (23, 13)])
def test_heads_whose_rows_are_folded(size, weights):
    rng, builder = np.random.default_rng(2), Builder()
    x = builder.input(tensor(np.int8, 1, *size, 16))
    heads = [convolved(rng, builder, weights, x, count, Window((1, 1))) for count in (1, 4)]
    segment = programs.segment_of(builder, heads)
    (buffer,) = programs.buffers_for(segment, rng)
    every_pixel = Demand((Level((0, 1), ((0, 0),)),), np.int16([-128, 127]))
    assert_same_bits(fresh_runs(segment)(Shortcuts(demand=every_pixel), buffer), segment(buffer))


def detector(form, folder, **border):
    """Each branch has convolutions of its own, as real heads do."""
    net = Network()
    features = backbone(net, form.width, form.height)

    def branch(stride, channels):
        return net.conv(net.Relu(net.conv(features(stride, 8), 8, 8, 3)), 8, channels)

    prepare = op.seq(op.letterbox(form.width, form.height, **border), op.to_tensor())
    photos = [noise(90, 120, seed=seed) for seed in range(2)]
    model = net.model(*form.write(net, branch))
    path = compiler.build(model, folder / "model.axm", calibration=photos, preprocess=prepare)
    return op.seq(prepare, op.load(path), form.decoder(name="decode"))


@pytest.mark.parametrize(("algo", "task"), [("yolox_raw", "detect"), ("yolov8", "segment")])
def test_whole_pipelines_across_shapes_thresholds_and_threads(algo, task, tmp_path):
    form = Yolo(algo, 128, 256, task=task, bins=4)
    plain = detector(form, tmp_path, fill_color=(10, 114, 250))
    fused = plain.optimized()
    assert "keep_border fired on device_segment" in fused.explain()
    assert "heads_on_demand fired on device_segment" in fused.explain()
    sizes = (90, 160), (256, 128), (3, 200), (300, 20), (91, 160)
    frames = [noise(*size, seed=seed) for seed, size in enumerate(sizes)]

    def rows(result):
        return result[0] if task == "segment" else result

    plain.node("decode").confidence_threshold = 0
    scores = np.sort(rows(plain(frames[0]))[:, 4])
    spans, counts = [], []
    with spying(KeptBorder, "argument", spans), spying(OnDemand, "arguments", counts):
        for threshold in (scores[-3], 1, scores[-40], 0):
            for pipeline in (plain, fused):
                pipeline.node("decode").confidence_threshold = float(threshold)
            with ThreadPoolExecutor(3) as pool:
                for frame, result in zip(frames, pool.map(fused, frames), strict=True):
                    expected = plain(frame)
                    assert_same_rows(rows(result), rows(expected))
                    assert task == "detect" or np.array_equal(result[1], expected[1])
    assert any(x[0, 0] > 30 for x in spans), "no row was skipped"
    assert any(x[0, 2] > 10 for x in spans), "no column was skipped"
    assert any(x[0][1::8].any() for x in counts), "no layer ran on listed pixels"


def test_explain_says_why_a_shortcut_is_not_taken(tmp_path):
    prepare, model, decode = detector(Yolo("yolov5"), tmp_path, fill_color=(1, 2, 3)).parts()
    letterbox, to_tensor = prepare.parts()
    swapped = op.seq(letterbox, op.color_convert("RGB", "BGR"), to_tensor, model, decode)
    explained = swapped.optimized().explain()
    assert "keep_border declined device_segment: the border's colour is converted" in explained
    assert "heads_on_demand declined device_segment: the layers that give the scores" in explained
    assert "keep_border" not in swapped.explain()
