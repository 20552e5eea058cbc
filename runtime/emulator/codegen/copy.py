"""Copies between views, one row for each task."""

from dataclasses import dataclass

from axfuse.runtime.emulator.buffers import View
from axfuse.runtime.emulator.kernel import Kernel, Launch, Task
from axfuse.runtime.jit import Function, Pointer, chunks


def copy(source: View, target: View) -> list[Launch]:
    """Nothing runs if the source is in place already, or the target is empty."""
    if source == target or 0 in target.shape:
        return []
    height, width, channels = target.as_bytes().size
    return [Launch(Copy(width, channels), height, (source, target))]


@dataclass(frozen=True)
class Copy(Kernel):
    width: int
    channels: int

    def emit(self, f: Function, task: Task) -> None:
        source, target = task.tensor().row(task.band), task.tensor().row(task.band)
        with f.loop(self.width) as column:
            copy_pixel(f, source.pixel(column), target.pixel(column), self.channels)


def copy_pixel(f: Function, source: Pointer, target: Pointer, channels: int) -> None:
    for channel, count in chunks(f, channels, 4 * f.isa.lanes):
        target[channel] = (source + channel).load(count)
