"""to_image_space undoes the branch that its rows came from."""

import warnings

import numpy as np
import pytest

from axfuse.ir.dialects.pipeline.signature import Bind, Signature
from axfuse.ir.types import tensor
from axfuse.runtime import op
from support.pipelines import noise

FRAME = np.zeros((100, 200, 3), np.uint8)
ROWS = np.array([[16, 24, 32, 40, 0.9, 0]], np.float32)
LETTERBOXED, STRETCHED = [0.25, 0.25, 0.5, 0.75], [0.25, 0.375, 0.5, 0.625]
MODEL = op.seq(Bind(Signature(["x"], [tensor(np.float32, 1, 3, 64, 64)])), op.constant(ROWS))


def letterboxed(name=""):
    return op.seq(op.letterbox(64, 64), op.constant(ROWS), name=name)


def stretched(name=""):
    return op.seq(op.resize(width=64, height=64), op.constant(ROWS), name=name)


def box(*steps):
    return op.seq(*steps, op.to_image_space())(FRAME)[0, :4].tolist()


def last():
    return op.operator(lambda *results: results[-1])


@pytest.mark.parametrize("policy", ["none", "cpu"])
@pytest.mark.parametrize(
    ("names", "between"),
    [("ab", ()), (("", ""), ()), (("", ""), (op.pack(),)), ("ab", (op.unpack(),))],
)
def test_an_item_keeps_its_own_geometry(names, between, policy):
    both = op.seq(op.par(letterboxed(names[0]), stretched(names[1])), *between).optimized(policy)
    assert box(both, op.itemgetter(0)) == LETTERBOXED
    assert box(both, op.itemgetter(1)) == STRETCHED


def test_every_branch_of_a_fused_part_keeps_the_image_that_it_measures():
    second = op.seq(op.operator(np.copy), stretched())
    assert box(op.par(letterboxed(), second).optimized(), op.itemgetter(1)) == STRETCHED


def test_a_branch_that_moves_no_pixel_does_not_count():
    assert box(op.par(op.color_convert("RGB", src="BGR"), letterboxed()), last()) == LETTERBOXED


def test_branches_that_meet_must_agree():
    assert box(op.par(letterboxed(), letterboxed()), last()) == LETTERBOXED
    with pytest.raises(ValueError, match="put it inside each branch"):
        box(op.par(letterboxed(), stretched()), last())


@pytest.mark.parametrize("first", [op.color_convert("RGB", "BGR"), op.letterbox(128, 128)])
def test_a_change_of_size_that_cannot_be_undone_warns(first):
    with warnings.catch_warnings(action="error"):
        box(first, op.operator(np.copy), op.resize(64, 64), op.to_tensor(), MODEL)
    with pytest.warns(UserWarning, match="to_image_space cannot undo"):
        box(first, op.operator(lambda x: x[-64:, -64:]), op.to_tensor(), MODEL)


@pytest.mark.parametrize("policy", ["none", "cpu"])
def test_a_pipeline_may_be_split_between_two_moves(policy):
    first = op.seq(op.color_convert("RGB", "BGR"), op.center_crop(64)).optimized(policy)
    second = op.seq(letterboxed(), op.to_image_space(), op.for_each("crops", op.crop_roi()))
    frame = noise(100, 200)
    with op.frame_context(frame):
        rows, (crop,) = second.optimized(policy)(first(frame))
    np.testing.assert_allclose(rows[0, :4], [0.42, 0.42, 0.5, 0.58])
    np.testing.assert_array_equal(crop, frame[42:58, 84:100, ::-1])


@pytest.mark.parametrize("policy", ["none", "cpu"])
def test_each_tensor_of_a_frame_keeps_its_own_geometry(policy):
    fits = op.letterbox(64, 64), op.resize(64, 64)
    with op.frame_context(FRAME):
        tensors = [op.seq(fit, op.to_tensor()).optimized(policy)(FRAME) for fit in fits]
        boxes = [op.to_image_space()(MODEL(x))[0, :4].tolist() for x in tensors]
    assert boxes == [LETTERBOXED, STRETCHED]
