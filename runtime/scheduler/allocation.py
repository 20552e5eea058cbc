"""Divides cores among models."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import groupby
from typing import TypeAlias

from axfuse.runtime.scheduler.cores import Core, CoreGroup


@dataclass(frozen=True, eq=False)
class Request:
    name: str
    core_allocation: int | str | None
    width: int
    """The cores that one run occupies."""


Assignment: TypeAlias = dict[Request, list[CoreGroup]]


def allocate(requests: Sequence[Request], cores: Sequence[Core]) -> Assignment:
    """Counts are served first, percentages divide the rest, and other models share what is left.

    Only counts can ask for too much. A model for which nothing is left shares others' cores.
    """
    for request in requests:
        _check_width(request, cores)
    given = _allocate_counts(requests, cores)
    users = Counter(core for groups in given.values() for group in groups for core in group)
    left = [core for core in cores if not users[core]]
    for request in requests:
        if isinstance(request.core_allocation, str):
            groups = _groups(left, request.width) or _groups(cores, request.width)
            groups.sort(key=lambda group: sum(users[core] for core in group))
            share = Fraction(request.core_allocation[:-1]) / 100
            given[request] = groups[: max(1, int(share * len(groups)))]
            users.update(core for group in given[request] for core in group)
    unused = [core for core in left if not users[core]]
    for request in requests:
        if request.core_allocation is None:
            choices = (_groups(pool, request.width) for pool in (unused, left, cores))
            given[request] = next(filter(None, choices))
    return given


def _allocate_counts(requests: Sequence[Request], cores: Sequence[Core]) -> Assignment:
    counts = {x: x.core_allocation for x in requests if isinstance(x.core_allocation, int)}
    given, free = {}, list(cores)
    for request in sorted(counts, key=lambda request: -request.width):
        wanted = counts[request] // request.width
        given[request] = _groups(free, request.width)[:wanted]
        if len(given[request]) < wanted or sum(counts.values()) > len(cores):
            each = ", ".join(f"{count} for {x.name}" for x, count in counts.items())
            raise ValueError(
                f"core_allocation asks for {sum(counts.values())} cores ({each}), which do not "
                f"fit the scheduler's {len(cores)}; ask for fewer, use a share such as '50%', "
                "or delete the models that you no longer need"
            )
        free = [core for core in free if not any(core in group for group in given[request])]
    return given


def _check_width(request: Request, cores: Sequence[Core]) -> None:
    needs = f"{request.name} was compiled with aipu_cores_used={request.width}"
    if not _groups(cores, request.width):
        raise ValueError(f"{needs}, and no board here has so many cores; compile it for fewer")
    if isinstance(request.core_allocation, int) and request.core_allocation < request.width:
        raise ValueError(
            f"{needs}, so its core_allocation must be at least that, not {request.core_allocation}"
        )


def _groups(cores: Sequence[Core], width: int) -> list[CoreGroup]:
    boards = [tuple(board) for _, board in groupby(cores, lambda core: core.device)]
    return [x[i : i + width] for x in boards for i in range(0, len(x) - width + 1, width)]
