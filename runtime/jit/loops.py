"""Loops whose body may be generated more than once, so they are iterated with `for`."""

from collections.abc import Iterator

from axfuse.runtime.jit.function import Function
from axfuse.runtime.jit.values import Value


def chunks(f: Function, count: int, width: int) -> Iterator[tuple[Value, int]]:
    """Cover `count` elements exactly, by start and length: a loop of whole chunks, and the rest."""
    rest = count % width
    for start in counted(f, count // width):
        yield start * width, width
    if rest:
        yield f.index(count - rest), rest


def counted(f: Function, count: int, unroll: int = 1) -> Iterator[Value]:
    """Count from zero, in a loop whose body is repeated up to `unroll` times."""
    if count <= unroll:
        yield from map(f.index, range(count))
        return
    repeats = max(n for n in range(1, unroll + 1) if count % n == 0)
    with f.loop(0, count, repeats) as first:
        yield from (first + i for i in range(repeats))
