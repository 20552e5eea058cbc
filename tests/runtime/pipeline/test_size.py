import sys
from functools import reduce

import pytest

from axfuse.runtime import Image, op
from support.pipelines import noise


def calls_made(work):
    """A measure of time that a busy machine does not change."""
    count = 0

    def tally(*_):
        nonlocal count
        count += 1

    sys.setprofile(tally)
    try:
        work()
    finally:
        sys.setprofile(None)
    return count


@pytest.mark.parametrize(
    "unit",
    [
        lambda: [op.color_convert("RGB"), op.color_convert("BGR")],
        lambda: [op.resize(8, 8), op.center_crop(8)],
        lambda: [op.resize(8, 8), op.operator(lambda x: x)],
        lambda: [op.par(op.resize(8, 8), op.identity()), op.itemgetter(0)],
    ],
)
def test_the_work_grows_in_step_with_the_length(unit):
    def work(count):
        pipeline = op.seq(*(step for _ in range(count) for step in unit()))
        return calls_made(lambda: (pipeline(image), pipeline.optimized("cpu")(image)))

    image = Image.from_array(noise(8, 8), "BGR")
    work(2)
    assert work(128) < 4.5 * work(32)


@pytest.mark.parametrize("wrap", [op.seq, op.par, lambda x: op.for_each("each", x)])
def test_nesting_works_up_to_a_stated_limit(wrap, tmp_path):
    pipeline, depth = op.identity(), 0
    with pytest.raises(ValueError, match=r"the limit is \d+ levels") as caught:
        while True:
            pipeline, depth = wrap(pipeline), depth + 1
    assert f"is {depth} levels" in str(caught.value) and depth >= 100
    item = reduce(lambda x, _: [x], range(depth), 1)
    assert pipeline(item) and pipeline.copy().optimized("cpu")(item)
    with pytest.raises(ValueError, match="the limit is 100"):
        pipeline.save_axe(tmp_path / "a.axe")
