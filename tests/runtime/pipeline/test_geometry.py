"""to_image_space undoes the branch that its rows came from."""

import warnings

import numpy as np
import pytest

from axfuse.ir.signature import Bind, Signature
from axfuse.ir.types import tensor
from axfuse.runtime import op

FRAME = np.zeros((100, 200, 3), np.uint8)
ROWS = np.array([[16, 24, 32, 40, 0.9, 0]], np.float32)
LETTERBOXED, STRETCHED = [0.25, 0.25, 0.5, 0.75], [0.25, 0.375, 0.5, 0.625]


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
    model = op.seq(Bind(Signature(["x"], [tensor(np.float32, 1, 3, 64, 64)])), op.constant(ROWS))
    with warnings.catch_warnings(action="error"):
        box(first, op.operator(np.copy), op.resize(64, 64), op.to_tensor(), model)
    with pytest.warns(UserWarning, match="to_image_space cannot undo"):
        box(first, op.operator(lambda x: x[-64:, -64:]), op.to_tensor(), model)
