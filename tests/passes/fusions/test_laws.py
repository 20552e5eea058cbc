"""What holds for every generated pipeline and ONNX model."""

import os
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from axfuse.ir.dialects.onnx.reader import from_onnx
from axfuse.passes import run_passes
from axfuse.passes.fusions import BUILT_IN
from axfuse.passes.legalize import LEGALIZATIONS, legalize
from axfuse.passes.rule import name_of
from axfuse.passes.simplify import SIMPLIFICATIONS, simplify
from axfuse.passes.testing import classifiers, detectors, inputs_for, onnx_graphs, pipelines
from axfuse.passes.testing.comparing import difference
from axfuse.passes.testing.sequences import whole_detectors
from axfuse.runtime import op
from support.onnx_models import assert_computes, kinds
from support.pipelines import noise

anything = pipelines() | detectors() | classifiers()


def test_each_float_pass_keeps_what_onnxruntime_computes():
    fired = set()

    @settings(max_examples=250)
    @given(onnx_graphs())
    def check(model):
        # The passes run one at a time, in the compiler's order, since some prepare for others.
        graph = from_onnx(model).graph
        for step in (*SIMPLIFICATIONS, *LEGALIZATIONS):
            log = []
            graph = run_passes(graph, [step], log)
            if names := {event.rule for event in log if event.reason is None}:
                fired.update(names)
                assert_computes(graph, model, 1e-4)

    check()
    names = {name_of(getattr(x, "function", x)) for x in LEGALIZATIONS}
    assert fired == names - {"split_wide_concat"}  # No drawn graph is that wide.


@settings(max_examples=60)
@given(onnx_graphs())
def test_simplifying_twice_equals_simplifying_once(model):
    once = simplify(from_onnx(model).graph)
    assert kinds(simplify(once)) == kinds(once)
    assert_computes(legalize()(once), model, 1e-4)


@settings(max_examples=20)
@given(anything, st.data())
def test_optimizing_twice_equals_optimizing_once(pipeline, data):
    x, once = data.draw(inputs_for(pipeline)), pipeline.optimized()
    for twice in (once.optimized(), op.seq(once).optimized()):
        assert str(twice.graph) == str(once.graph)
        assert difference(once.copy()(x), twice.copy()(x)) is None
    assert run_passes(once.graph, BUILT_IN).nodes == once.graph.nodes


@settings(max_examples=25)
@given(anything, st.data())
def test_kernels_equal_the_fused_operators_own_meaning(pipeline, data):
    x = data.draw(inputs_for(pipeline))
    with mock.patch.dict(os.environ, AXFUSE_ISA="reference"):
        meaning = pipeline.copy().optimized()(x)
    assert difference(meaning, pipeline.copy().optimized()(x)) is None
    assert difference(meaning, pipeline(x)) is None


EDITS = [
    ("fit", "fill_color", (255, 0, 40)),
    ("decode", "confidence_threshold", 0.3),
    ("decode", "confidence_threshold", 0.0),
    ("decode", "use_multi_label", True),
    ("decode", "max_boxes_pre_nms", 7),
    ("nms", "iou_threshold", 0.1),
    ("nms", "class_agnostic", True),
    ("nms", "max_boxes", 2),
]


@settings(max_examples=8)
@given(
    whole_detectors(st.just(False)),
    st.lists(st.sampled_from(EDITS), min_size=1, max_size=3),
    st.data(),
)
def test_retuning_after_optimizing_equals_retuning_before(pipeline, edits, data):
    x, late = data.draw(inputs_for(pipeline)), pipeline.copy().optimized()
    late(x), pipeline(x)  # Both trackers, if there are any, have now seen one frame.
    for name, field, value in edits:
        setattr(pipeline.node(name), field, value)
        setattr(late.node(name), field, value)
    early = pipeline.copy().optimized()
    assert str(late.graph) == str(early.graph)
    assert difference(early(x), result := late(x)) is None
    assert difference(pipeline(x), result) is None


@pytest.mark.parametrize(
    ("name", "field", "value"),
    [
        ("color", "dst", "BGR"),
        ("resize", "interpolation", "lanczos"),
        ("resize", "size", 11),
        ("crop", "size", (3, 5)),
        ("normalize", "mean", (0.1, 0.2, 0.3)),
    ],
)
def test_every_step_of_a_fused_head_can_be_retuned(name, field, value):
    pipeline = op.seq(
        op.color_convert("RGB", "BGR", name="color"),
        op.resize(size=8, name="resize"),
        op.center_crop(6, name="crop"),
        op.to_tensor(),
        op.normalize(0.5, 0.25, name="normalize"),
    )
    x, fused = noise(20, 30), pipeline.optimized()
    before = fused(x)
    setattr(pipeline.node(name), field, value)
    setattr(fused.node(name), field, value)
    assert not np.array_equal(before, fused(x))
    assert difference(pipeline(x), fused(x)) is None
