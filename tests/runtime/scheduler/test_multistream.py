import itertools
import threading
from collections import Counter

import pytest

from axfuse.runtime import op, scheduler

same = op.seq(op.identity())
inverse = op.seq(op.operator(lambda x: 1 / x))


@pytest.fixture(autouse=True)
def _no_thread_is_left():
    yield
    assert not [x for x in threading.enumerate() if x.name.startswith(("axfuse-s", "axfuse-f"))]


def of(arrivals, index):
    return [(image, result) for number, image, result in arrivals if number == index]


def calling_back(streams):
    arrivals = []
    scheduler.current().with_callback(streams, lambda *arrival: arrivals.append(arrival))
    return arrivals


def giving_to_on_frame(streams):
    arrivals = []
    scheduler.current().multistream(streams, on_frame=lambda *arrival: arrivals.append(arrival))
    return arrivals


@pytest.mark.parametrize("way", ["as_available", "round_robin", calling_back, giving_to_on_frame])
def test_each_stream_comes_whole_and_in_order(way):
    read = getattr(scheduler.current(), way) if isinstance(way, str) else way
    arrivals = list(read([same.stream(range(9)), same.stream([]), ((x, x) for x in range(4))]))
    for index, count in enumerate([9, 0, 4]):
        assert of(arrivals, index) == [*((x, x) for x in range(count)), (None, None)]
    assert list(read([])) == []


def test_a_silent_stream_holds_up_no_other_and_leaving_stops_all():
    over = threading.Event()
    silent = (x for x in [0] if over.wait(30))
    streams = [same.stream(silent), *(same.stream(itertools.count()) for _ in range(3))]
    arrivals = scheduler.current().as_available(streams)
    counts = Counter()
    while min(counts[index] for index in (1, 2, 3)) < 20:
        counts[next(arrivals)[0]] += 1
    assert not counts[0]
    over.set()
    arrivals.close()


def test_a_failure_ends_as_available_at_once():
    streams = [same.stream(itertools.count()), inverse.stream([1, 2, 0])]
    arrivals = []
    with pytest.raises(ZeroDivisionError, match="in stream 1") as caught:
        arrivals.extend(scheduler.current().as_available(streams))
    assert of(arrivals, 1) == [(1, 1), (2, 0.5), (None, caught.value)]
    assert arrivals[-1] == (1, None, caught.value)


@pytest.mark.parametrize("in_turn", [False, True])
def test_the_others_can_outlive_a_failure(in_turn):
    streams, current, arrivals = (
        [inverse.stream([1, 0]), same.stream(range(30))],
        scheduler.current(),
        [],
    )
    with pytest.raises(ZeroDivisionError) as caught:
        arrivals.extend(
            current.multistream(streams, order="round_robin")
            if in_turn
            else current.as_available(streams, keep_going=True)
        )
    assert of(arrivals, 0) == [(1, 1), (None, caught.value)]
    assert len(of(arrivals, 1)) == 31
    assert not in_turn or [index for index, _, _ in arrivals[:5]] == [0, 1, 0, 1, 1]


def test_a_callbacks_error_stops_every_stream():
    ends, threads = {}, set()

    def callback(index, image, result):
        threads.add(threading.current_thread())
        if image is None:
            ends[index] = result
        elif (index, image) == (1, 5):
            raise KeyError("mine")

    streams = [same.stream(itertools.count()) for _ in range(2)]
    with pytest.raises(KeyError, match="mine") as caught:
        scheduler.current().with_callback(streams, callback)
    assert ends == {0: None, 1: caught.value}
    assert len(threads - {threading.current_thread()}) == 2


def test_a_scheduler_runs_pipelines_until_it_is_closed():
    which = op.seq(op.operator(lambda _: scheduler.current()))
    with scheduler.create() as own:
        assert own.batch(which, [1]) == [own]
        assert list(own.stream([1], which, max_in_flight=1)) == [(1, own)]
        own.close()
    default = scheduler.current()
    assert default.is_connected and not own.is_connected
    default.close()
    default.close()
    assert scheduler.current() is not default and scheduler.current().is_connected
    with pytest.raises(RuntimeError, match="closed"):
        default.batch(which, [1])
