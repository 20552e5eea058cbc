"""Divides cores among models."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import groupby

from axfuse.runtime.scheduler.cores import Core, Seat


@dataclass(frozen=True, eq=False)
class Request:
    name: str
    allocation: int | str | None
    width: int
    """The cores that one run occupies."""


def allocate(requests: Sequence[Request], cores: Sequence[Core]) -> dict[Request, list[Seat]]:
    """Ints take theirs, shares divide the rest, and the others take turns on what is then left.

    Only ints can ask for too much. A model for which nothing is left shares others' cores.
    """
    for request in requests:
        _check_width(request, cores)
    given = _whole_numbers(requests, cores)
    users = Counter(core for seats in given.values() for seat in seats for core in seat)
    left = [core for core in cores if not users[core]]
    for request in requests:
        if isinstance(request.allocation, str):
            seats = _seats(left, request.width) or _seats(cores, request.width)
            seats.sort(key=lambda seat: sum(users[core] for core in seat))
            share = Fraction(request.allocation[:-1]) / 100
            given[request] = seats[: max(1, int(share * len(seats)))]
            users.update(core for seat in given[request] for core in seat)
    unused = [core for core in left if not users[core]]
    for request in requests:
        if request.allocation is None:
            choices = (_seats(pool, request.width) for pool in (unused, left, cores))
            given[request] = next(filter(None, choices))
    return given


def _whole_numbers(requests: Sequence[Request], cores: Sequence[Core]) -> dict[Request, list[Seat]]:
    counts = {x: x.allocation for x in requests if isinstance(x.allocation, int)}
    given, free = {}, list(cores)
    for request in sorted(counts, key=lambda request: -request.width):
        wanted = counts[request] // request.width
        given[request] = _seats(free, request.width)[:wanted]
        if len(given[request]) < wanted or sum(counts.values()) > len(cores):
            each = ", ".join(f"{count} for {x.name}" for x, count in counts.items())
            raise ValueError(
                f"core_allocation asks for {sum(counts.values())} cores ({each}), which do not "
                f"fit the scheduler's {len(cores)}; ask for fewer, use a share such as '50%', "
                "or delete the models that you no longer need"
            )
        free = [core for core in free if not any(core in seat for seat in given[request])]
    return given


def _check_width(request: Request, cores: Sequence[Core]) -> None:
    needs = f"{request.name} was compiled with aipu_cores_used={request.width}"
    if not _seats(cores, request.width):
        raise ValueError(f"{needs}, and no board here has so many cores; compile it for fewer")
    if isinstance(request.allocation, int) and request.allocation < request.width:
        raise ValueError(
            f"{needs}, so its core_allocation must be at least that, not {request.allocation}"
        )


def _seats(cores: Sequence[Core], width: int) -> list[Seat]:
    boards = [tuple(group) for _, group in groupby(cores, lambda core: core.device)]
    return [x[i : i + width] for x in boards for i in range(0, len(x) - width + 1, width)]
