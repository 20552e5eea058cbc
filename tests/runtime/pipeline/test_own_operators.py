"""Users' operators mean the same after fusing, retuning, copying and saving."""

import pickle

import numpy as np
import pytest

from axfuse import passes
from axfuse.runtime import op


class InvertedTensor(op.ToTensor):
    def __call__(self, image):
        return 1 - np.asarray(super().__call__(image))


class HalvedSoftmax(op.Softmax):
    def __call__(self, logits):
        return super().__call__(logits) / 2


class FieldlessGain(op.Operator):
    gain = 2

    def __call__(self, x):
        return x * self.gain


class Listed(op.Operator):
    entries: list

    def __call__(self, x):
        return list(self.entries)


class Percent(op.Operator):
    share: float

    def __post_init__(self):
        self.share /= 100

    def __call__(self, x):
        return x * self.share


class FrameCount(op.Operator):
    stateful = True
    count: int = 0

    def __call__(self, x):
        self.count += 1
        return self.count


class Smooth(op.Operator):
    kind: str
    inner: op.Operator

    def __call__(self, x):
        return self.kind, self.inner(x)


class Tint(op.Operator):
    kind: str = "warm"

    def __call__(self, x):
        return self.kind


class Stages(op.Seq):
    pass


@passes.fusion(Listed, Listed)
def keep_the_second(first, second):
    return second


@pytest.mark.parametrize(
    ("steps", "shape"),
    [
        ((op.letterbox(8, 8), InvertedTensor()), (6, 9, 3)),
        ((HalvedSoftmax(), op.top_k(2)), (1, 5)),
    ],
)
def test_a_subclass_of_a_built_in_is_not_fused_as_its_base(steps, shape):
    x = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
    x = x if x.ndim == 3 else x.astype(np.float32)
    fused = op.seq(*steps).optimized()
    np.testing.assert_equal(fused(x), op.seq(*steps)(x))
    assert "your own subclass" in fused.explain()


def test_an_attribute_that_is_no_field_can_be_retuned_and_saving_it_warns(tmp_path):
    pipeline = op.seq(FieldlessGain(name="gain")).optimized("none")
    assert pipeline(1) == 2
    pipeline.node("gain").gain = 5
    assert pipeline(1) == 5
    with pytest.warns(UserWarning, match="import"), pytest.warns(match="gain = 5 is not saved"):
        pipeline.save_axe(tmp_path / "p.axe")


@pytest.mark.parametrize("duplicate", [op.Seq.copy, op.Seq.optimized])
def test_copies_share_no_list(duplicate):
    pipeline = op.seq(Listed([1], name="list"))
    other = duplicate(pipeline)
    other.node("list").entries.append(2)
    assert (pipeline(0), other(0)) == ([1], [1, 2])


def test_a_pipeline_pickles_with_its_rules():
    fused = op.seq(Listed([1]), Listed([2])).optimized(extra=[keep_the_second])
    assert pickle.loads(pickle.dumps(fused)).operators == [Listed([2])]


@pytest.mark.parametrize(
    ("steps", "message"),
    [([Percent(50)], "share would load as another value"), ([FrameCount()] * 2, "in two places")],
)
def test_what_would_load_as_something_else_is_not_saved(tmp_path, steps, message):
    with pytest.raises(ValueError, match=message):
        op.seq(*steps).save_axe(tmp_path / "p.axe")
    assert not list(tmp_path.iterdir())


def test_a_rule_that_edits_in_place_does_not_do_so_again_after_retuning():
    @passes.fusion(Listed, Listed)
    def join(first, second):
        first.entries += second.entries
        return first

    fused = op.seq(Listed([1]), Listed([2], name="last")).optimized(extra=[join])
    fused.node("last").entries = [3]
    assert fused(0) == [1, 3]


def test_copies_share_no_operator_that_a_field_holds():
    pipeline = op.seq(Smooth("box", op.constant(1), name="outer"))
    other = pipeline.copy()
    other.node("outer").inner.value = 2
    assert (pipeline(0), other(0)) == (("box", 1), ("box", 2))


@pytest.mark.filterwarnings("ignore:whoever loads")
def test_a_field_may_be_called_kind_and_a_written_init_is_inherited(tmp_path):
    pipeline = Stages(op.identity(), Tint("cold", name="t"), name="all")
    loaded = op.load(pipeline.save_axe(tmp_path / "p.axe")).optimized()
    assert (loaded(0), loaded.node("all")) == ("cold", pipeline)
    assert "tint(kind='cold', name='t')" in str(loaded.graph)


def test_a_method_that_pipelines_rely_on_cannot_be_shadowed():
    with pytest.raises(TypeError, match="has a method 'snapshot'; rename that of Camera"):

        class Camera(op.Operator):
            def snapshot(self): ...


def test_keywords_never_reach_an_operator_as_a_dict():
    pipeline = op.seq(op.operator(lambda *values: values))
    assert pipeline(image=1) == (1,)
    with pytest.raises(TypeError, match="pass scale by position"):
        pipeline(1, scale=2)


@pytest.mark.parametrize(
    "pair", [op.par(op.identity(), op.constant(2)), op.operator(lambda x: (x, 2))]
)
def test_the_results_of_a_branch_spread_whatever_gave_them(pair):
    assert op.seq(op.par(pair, op.identity()), op.itemgetter(0), op.operator(pow))(3) == 9
