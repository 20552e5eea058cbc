import pickle

import numpy as np
import pytest

from axfuse import passes
from axfuse.cli.demo.scenes import draw_scene
from axfuse.runtime import op, profile
from support.pipelines import assert_same_rows, detector, kinds


class Plus(op.Operator):
    amount: int

    def __call__(self, x):
        return x + self.amount


arguments = op.operator(lambda *values: list(values))
twice = op.operator(lambda x: (x, x))


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ([op.par(Plus(1), Plus(2)), arguments], [2, 3]),
        ([op.par(Plus(1), Plus(2)), op.pack(), arguments], [(2, 3)]),
        ([op.par(Plus(1), Plus(2)), op.pack(), op.unpack(), arguments], [2, 3]),
        ([op.par(twice, op.par(Plus(1), op.identity())), arguments], [(1, 1), (2, 1)]),
        ([op.par(Plus(1), op.constant(7)), op.itemgetter(-1)], 7),
        ([twice, op.par(op.seq(op.pack(), op.itemgetter(0), Plus(1)), op.itemgetter(1))], (2, 1)),
        ([op.par(Plus(1, name="a"), Plus(2, name="b")), arguments], [(2, 3)]),
        ([], 1),
    ],
)
def test_values_are_routed_alike_fused_or_not(steps, expected):
    assert op.seq(*steps)(1) == op.seq(*steps).optimized()(1) == expected


def test_named_branches_form_a_named_tuple_that_pickles():
    result = op.par(Plus(1, name="low"), op.seq(twice, name="pair"))(1)
    assert pickle.loads(pickle.dumps(result))._asdict() == {"low": 2, "pair": (1, 1)}
    with pytest.raises(ValueError, match="'a b'"):
        op.par(Plus(1, name="a b"))


def test_for_each_keeps_its_items_and_can_be_retuned():
    pipeline = op.seq(op.for_each("sums", Plus(1, name="plus"), iter="numbers")).optimized()
    assert pipeline([1, 2])._asdict() == {"numbers": [1, 2], "sums": [2, 3]}
    pipeline.node(name="plus").amount = 5
    assert pipeline([1]).sums == [6]
    assert pipeline([]).sums == []


def test_rules_reach_into_loops_and_across_branches():
    @passes.fusion([Plus, Plus], op.Function)
    def both(first, second, function):
        return op.operator(lambda x: function(first(x), second(x)))

    body = op.seq(op.par(Plus(1), Plus(2)), arguments)
    pipeline = op.for_each("pairs", body).optimized(extra=[both])
    assert pipeline([0]).pairs == [[1, 2]]
    assert pipeline.explain() == "both fired on plus + function"


def test_a_loops_body_is_fused_and_profiled(demo_axm):
    frames, single = [draw_scene(seed).image for seed in range(3)], detector(op.load(demo_axm))
    with profile() as times:
        results = op.for_each("rows", single).optimized()(frames).rows
    for frame, rows in zip(frames, results, strict=True):
        assert_same_rows(rows, single(frame))
    assert "decode_survivors" in str(times)
    assert times.device_seconds > 0


def test_an_unused_model_output_is_not_computed(demo_axm):
    pipeline = op.seq(op.par(op.load(demo_axm), op.constant(1)), op.itemgetter(1)).optimized()
    assert pipeline(np.zeros((3, 160, 160), np.float32)) == 1
    assert kinds(pipeline)[-2:] == ["device_segment", "constant"]


def test_top_k_is_stable_and_softmax_finds_the_classes():
    scores = op.softmax()(np.log(np.float32([1, 3, 3, 2, 1])).reshape(1, 5, 1, 1))
    values, classes = op.top_k(4)(scores)
    np.testing.assert_allclose(values, [0.3, 0.3, 0.2, 0.1], rtol=1e-6)
    assert classes.tolist() == [1, 2, 3, 0]
    with pytest.raises(ValueError, match="one image's class scores"):
        op.top_k(1)(np.zeros((2, 5)))
