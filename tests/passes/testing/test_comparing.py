from types import SimpleNamespace

import numpy as np
import pytest

from axfuse.passes.testing.comparing import difference
from axfuse.runtime import Image, op

PIXELS = np.zeros((1, 1, 3), np.uint8)


class Plain:
    def __init__(self, value):
        self.value = value


def found(score=0.5, x1=1.0, class_id=op.CocoClasses(0)):  # noqa: B008
    return [op.DetectedObject(0, class_id, score, op.BBox(0.0, 0.0, x1, 1.0))]


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.array([np.nan, np.inf, -np.inf, 1]),
        lambda: (np.zeros((0, 6)), [None, "text", float("nan")], {"a": np.float32(1)}),
        lambda: Plain(np.arange(3)),
        found,
    ],
)
@pytest.mark.parametrize("atol", [0, 0.1])
def test_equal_results(make, atol):
    assert difference(make(), make(), atol) is None


@pytest.mark.parametrize(
    ("expected", "actual", "words"),
    [
        (found(), found(score=0.75), "result[0].score is 0.75, not 0.5"),
        (found(), found(x1=2.0), "result[0].bbox.x1 is 2.0, not 1.0"),
        (found(), found(class_id=op.CocoClasses(1)), "result[0].class_id is "),
        (found(), [], "has 0 items, not 1"),
        ((1, 2), [1, 2], "has type list, not tuple"),
        ({"a": 1}, {"b": 1}, "result['a'] is missing"),
        (Plain(np.ones(2)), Plain(np.zeros(2)), "result.value[0] is 0.0"),
        (SimpleNamespace(x=np.ones(2)), SimpleNamespace(x=np.zeros(2)), "result.x[0] is 0.0"),
        (np.array([np.inf]), np.array([-np.inf]), "is -inf, not inf"),
        (np.array([0], np.uint8), np.array([255], np.uint8), "is 255, not 0"),
        (np.array([True]), np.array([False]), "is False, not True"),
        (Image.from_array(PIXELS, "RGB"), Image.from_array(PIXELS, "BGR"), "is BGR, not RGB"),
    ],
)
def test_differences_are_located(expected, actual, words):
    assert words in difference(expected, actual, atol=0.1)


def test_large_integers_are_compared_exactly():
    assert difference(np.array([2**60]), np.array([2**60 + 1]))
