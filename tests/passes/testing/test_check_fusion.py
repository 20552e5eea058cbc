import itertools
import re
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from axfuse import passes
from axfuse.ir.dialects.tensor.pointwise import Relu
from axfuse.passes.testing import check_fusion, images, onnx_graphs, tensors
from axfuse.runtime import op


class Limit(op.Operator):
    low: float
    high: float

    def __call__(self, x):
        return np.clip(x, self.low, self.high)


limits = st.builds(Limit, st.integers(-9, 3), st.integers(3, 9) | st.integers(-3, 9))
limits = limits.filter(lambda x: x.low <= x.high)
pairs = st.builds(op.seq, limits, limits)


@passes.fusion(Limit, Limit)
def merge(first, second):
    low, high = max(first.low, second.low), min(first.high, second.high)
    return Limit(low, high) if low <= high else passes.Decline("the ranges don't overlap")


@passes.fusion(Limit, Limit)
def keep_the_first(first, second):
    return first


def followed_by(function):
    """A rule that merges correctly, and then applies `function`."""

    @passes.fusion(Limit, Limit)
    def altered(first, second):
        merged = merge(first, second)
        return merged if isinstance(merged, passes.Decline) else [merged, op.operator(function)]

    return altered


def complaint(*arguments, **options):
    with pytest.raises(AssertionError) as caught:
        check_fusion(*arguments, **options)
    return str(caught.value)


def test_a_right_rule_passes():
    check_fusion(merge, pipelines=pairs, inputs=tensors())
    check_fusion(merge, pairs)


@settings(max_examples=2, suppress_health_check=[])
@given(st.integers(0, 9))
def test_it_runs_inside_a_hypothesis_test(seed):
    check_fusion(merge, pairs, max_examples=10, seed=seed)


def test_a_wrong_rule_fails_with_the_same_small_case_every_time():
    text = complaint(keep_the_first, pipelines=pairs, inputs=tensors())
    assert text.startswith("keep_the_first changed the result (atol=0): result[0] is ")
    assert re.search(r"pipeline:\n  seq.*limit.*limit", text)
    assert "input:\n  float32[1]\n" in text
    assert text == complaint(keep_the_first, pipelines=pairs, inputs=tensors())


def test_a_rule_that_is_wrong_only_for_disjoint_ranges_fails():
    @passes.fusion(Limit, Limit)
    def never_declines(first, second):
        return Limit(max(first.low, second.low), min(first.high, second.high))

    assert "changed the result" in complaint(never_declines, pairs)


def test_a_rule_that_never_matches_fails():
    assert re.match(r"merge never fired.*\n  merge never matched", complaint(merge, limits))


def test_a_rule_that_always_declines_fails_with_its_reasons():
    apart = st.just(op.seq(Limit(0, 1), Limit(2, 3)))
    assert re.match(r"merge never fired.*\n.*don't overlap", complaint(merge, apart))


def test_each_rule_of_a_list_must_fire():
    assert complaint([keep_the_first, merge], st.just(op.seq(Limit(0, 1), Limit(0, 1)))).startswith(
        "merge never fired"
    )


def test_inputs_that_no_pipeline_takes_prove_nothing():
    assert re.match(r"merge never fired.*\n.*raised", complaint(merge, pairs, st.just("text")))


def test_no_built_in_rule_runs():
    @passes.fusion(op.ToTensor, op.Normalize)
    def unreached(first, second):
        return passes.Decline("it only looks")

    pipeline = op.seq(op.to_tensor(), op.normalize(0.5, 2))
    assert "chain_image_steps" not in complaint(unreached, st.just(pipeline), images())


def test_the_tolerance_is_absolute_and_zero_by_default():
    nudged = followed_by(lambda x: np.nextafter(x, np.float32(np.inf)))
    assert "changed the result" in complaint(nudged, pairs)
    check_fusion(nudged, pairs, atol=1e-5)
    assert "changed the result" in complaint(followed_by(lambda x: x + 0.01), pairs, atol=1e-3)


@pytest.mark.parametrize(
    ("function", "expected"),
    [
        (lambda x: x.astype(np.float64), "is float64[1], not float32[1]"),
        (lambda x: x[None], "is float32[1,1], not float32[1]"),
        (lambda x: x * np.nan, "is nan"),
        (lambda x: 1 / 0, "only the fused pipeline raises: ZeroDivisionError"),
    ],
)
def test_no_tolerance_hides_another_kind_of_result(function, expected):
    assert expected in complaint(followed_by(function), pairs, atol=1000)


def test_a_rule_that_hides_an_error_fails():
    drop = passes.fusion(op.Function)(lambda _: [])
    raising = st.just(op.operator(lambda x: 1 / 0))
    assert "only the unfused pipeline raises" in complaint(drop, raising)


def test_a_rule_that_raises_fails():
    @passes.fusion(Limit, Limit)
    def broken(first, second):
        return first.missing

    assert "rule broken failed" in complaint(broken, pairs)


def test_a_fault_that_does_not_repeat_is_reported():
    calls = itertools.count()
    assert "changed" in complaint(followed_by(lambda x: x + (next(calls) == 3)), pairs)


def test_an_operator_that_overwrites_its_input_hides_nothing():
    drop = passes.fusion(op.Function)(lambda _: [])
    in_place = st.just(op.operator(lambda x: np.add(x, 1, out=x)))
    assert "changed the result" in complaint(drop, in_place)


def test_each_side_has_its_own_state():
    class Tally(op.Operator):
        stateful, registered = True, False
        calls: int = 0

        def __call__(self, x):
            self.calls += 1
            return x + self.calls

    check_fusion(merge, st.builds(op.seq, limits, limits, st.just(Tally())))


def test_inputs_can_depend_on_the_pipeline():
    def inside_the_second(pipeline):
        first, second = pipeline.steps
        return (
            tensors(low=second.low, high=second.high) if first.low <= second.high else st.nothing()
        )

    overlapping = pairs.filter(lambda p: p.steps[1].low <= p.steps[0].high)
    check_fusion(keep_the_first, overlapping, inputs=inside_the_second)


def test_a_whole_graph_pass_is_checked_on_onnx_models():
    def without_relus(graph):
        nodes = [
            replace(x, operator=op.identity()) if isinstance(x.operator, Relu) else x
            for x in graph.nodes
        ]
        return replace(graph, nodes=tuple(nodes))

    with_relu = onnx_graphs(1).map(_as_relu)
    assert complaint(without_relus, with_relu).startswith("without_relus changed the result")
    assert "never fired" in complaint(lambda graph: graph, onnx_graphs(), max_examples=5)


def _as_relu(model):
    for node in model.graph.node:
        node.op_type = "Relu" if node.op_type in ("Tanh", "Sigmoid") else node.op_type
    return model


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ((Limit, pairs), "takes @fusion rules"),
        ((merge, op.seq(Limit(0, 1))), "st.just"),
        ((merge, pairs, np.zeros(3)), "inputs must be a strategy"),
        ((merge, st.just([Limit(0, 1)])), "op.seq"),
    ],
)
def test_slips_are_named(arguments, words):
    with pytest.raises(TypeError, match=words):
        check_fusion(*arguments)


def test_without_hypothesis_the_error_names_the_extra():
    script = "import sys; sys.modules['hypothesis'] = None; import axfuse.passes.testing"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "ImportError: axfuse.passes.testing needs Hypothesis" in result.stderr
    assert "axfuse[testing]" in result.stderr
