import threading

import numpy as np
import pytest

from axfuse.runtime import cv, op
from support.pipelines import detector
from support.videos import encode


def noting(threads, **options):
    return op.operator(lambda x: threads.add(threading.current_thread()) or x + 1, **options)


def test_the_steps_before_the_split_run_on_the_thread_that_iterates():
    first, rest, called, here = set(), set(), [], threading.current_thread()
    pipeline = op.seq(noting(first), noting(first, name="cut"), noting(rest)).optimized("cpu")

    def callback(frame):
        first.add(threading.current_thread())
        called.append(frame)

    pairs = list(pipeline.stream(range(20), split_at="cut", frame_callback=callback))
    assert pairs == [(x + 2, x + 3) for x in range(20)]
    assert called == list(range(2, 22))
    assert first == {here} and here not in rest


def test_one_frame_in_flight_runs_in_the_callers_thread():
    threads = set()
    assert list(op.seq(noting(threads)).stream(range(3), 1)) == [(0, 1), (1, 2), (2, 3)]
    assert threads == {threading.current_thread()}


def test_a_callbacks_error_follows_the_earlier_results():
    called, seen = [], []
    stream = op.seq(op.identity()).stream(
        [1, 2, 0, 3], frame_callback=lambda x: called.append(1 / x)
    )
    with pytest.raises(ZeroDivisionError, match="in frame 2,"):
        seen.extend(stream)
    assert (seen, called) == ([(1, 1), (2, 2)], [1, 0.5])


def test_boxes_refer_to_the_split_frame_and_retuning_still_works(demo_axm, tmp_path):
    rest = op.seq(detector(op.load(demo_axm), confidence_threshold=0), op.to_image_space())
    crop = op.center_crop(32, name="crop")
    pipeline = op.seq(op.color_convert("BGR"), crop, rest).optimized("cpu")
    depths, source = [], cv.create_source(encode(tmp_path / "a.mp4", 4))
    stream = pipeline.stream(source, split_at="crop", queue_depths=depths)
    pipeline.node(cls=op.nms).max_boxes = rest.node("nms").max_boxes = 2
    for number, (image, rows) in enumerate(stream):
        assert (image.shape, image.presentation_timestamp) == ((32, 32, 3), number * 40_000)
        np.testing.assert_allclose(rows, rest(image), atol=1e-4)
    assert len(depths) == 4 and max(depths) < 4


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("nms", "one of the seq's own steps"),
        ("last", "last step"),
        ("all", "before the first model"),
    ],
)
def test_a_split_that_cannot_work_is_refused(demo_axm, name, message):
    pipeline = op.seq(op.seq(detector(op.load(demo_axm)), name="all"), op.identity(name="last"))
    with pytest.raises(ValueError, match=message):
        pipeline.stream([], split_at=name)


def test_a_node_is_found_by_its_class():
    pipeline = op.seq(op.nms(), op.seq(op.top_k(1, name="a"), op.top_k(2)))
    assert pipeline.node(cls=op.nms) is pipeline.steps[0]
    assert pipeline.node("a", cls=op.top_k).k == 1
    with pytest.raises(ValueError, match="2 operators are a top_k"):
        pipeline.node(cls=op.top_k)
    with pytest.raises(KeyError, match="no operator is a softmax"):
        pipeline.node(cls=op.softmax)


def test_a_policy_is_inherited_and_has_voyagers_names(demo_axm):
    def policy(pipeline):
        return next(x.policy for x in pipeline.operators if hasattr(x, "policy"))

    pipeline = detector(op.load(demo_axm))
    assert policy(pipeline.optimized(None)) == "auto"
    assert policy(pipeline.optimized("simd").optimized()) == "cpu"
