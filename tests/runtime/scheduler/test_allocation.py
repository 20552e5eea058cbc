import pytest

from axfuse.runtime.backends import Device
from axfuse.runtime.scheduler.allocation import Request, allocate
from axfuse.runtime.scheduler.cores import Core


def divided(allocations, widths=None, boards=1):
    devices = [Device(str(board), "110m", "m2", 4) for board in range(boards)]
    cores = [Core(None, device, index) for device in devices for index in range(4)]
    pairs = zip(allocations, widths or [1] * len(allocations), strict=True)
    requests = [Request(f"m{i}", *pair) for i, pair in enumerate(pairs)]
    given = allocate(requests, cores)
    seats = (["".join(str(cores.index(x)) for x in seat) for seat in given[r]] for r in requests)
    return list(map(" ".join, seats))


@pytest.mark.parametrize(
    ("allocations", "expected"),
    [
        ([None, None], ["0 1 2 3", "0 1 2 3"]),
        ([None, 3], ["3", "0 1 2"]),
        ([2, "50%", None], ["0 1", "2", "3"]),
        (["50%", "50%"], ["0 1", "2 3"]),
        (["75%", "50%"], ["0 1 2", "3 0"]),
        (["1%", None], ["0", "1 2 3"]),
        ([1, "100%", None], ["0", "1 2 3", "1 2 3"]),
        ([4, "50%", None], ["0 1 2 3", "0 1", "0 1 2 3"]),
    ],
)
def test_ints_come_first_then_shares_then_the_rest(allocations, expected):
    assert divided(allocations) == expected


def test_a_run_s_cores_are_on_one_board():
    assert divided([1, 6, None], [1, 3, 1], boards=2) == ["3", "012 456", "7"]


@pytest.mark.parametrize(
    ("allocations", "widths", "message"),
    [
        ([5], None, r"asks for 5 cores \(5 for m0\).* 4;"),
        ([3, None, 2], None, r"5 cores \(3 for m0, 2 for m2\)"),
        ([1], [2], "aipu_cores_used=2, so its core_allocation must be at least"),
        ([None], [5], "no board here has so many"),
    ],
)
def test_too_many_cores_is_an_error(allocations, widths, message):
    with pytest.raises(ValueError, match=message):
        divided(allocations, widths)
