"""A board's reserved cores, and the segments that are loaded on them."""

from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np

from axfuse.ir.dialects.device.boundary import TensorInfo
from axfuse.ir.dialects.device.foreign import ForeignSegment, labels, locate
from axfuse.ir.support.threads import fork_safe_lock
from axfuse.ir.types import Array
from axfuse.runtime.backends.base import Device, Instance
from axfuse.runtime.backends.metis.builds import ENTRY, buffers_of
from axfuse.runtime.backends.metis.sdk import attempting, require
from axfuse.runtime.backends.unpacking import unpacked

# The vendor promises nothing about threads that share a context.
_lock = fork_safe_lock()


class Board:
    """Holds a vendor context, and all the cores, for as long as any segment is loaded.

    A connection doesn't say which core it got. Only by taking them all, in order, can a core's
    settings be paired with what runs on it.
    """

    def __init__(self, device: Device) -> None:
        self._device = device
        self._context: Any = None
        self._connections: list[Any] = []
        self._users = 0

    def load(self, segment: ForeignSegment, core: int) -> Instance:
        runtime, path = require("runtime"), unpacked(segment.files) / ENTRY
        place = f"core {core} of {self._device.name}"
        with _lock, ExitStack() as held:
            self._users += 1
            held.callback(self._leave)
            if self._context is None:
                self._reserve(runtime)
            with attempting(f"load a segment on {place}"):
                model = self._context.load_model(str(path))
                held.callback(model.release)
                inputs, outputs = buffers_of(model)
                instance = self._connections[core].load_model_instance(
                    model, num_sub_devices=1, aipu_cores=1
                )
                held.callback(instance.release)
            ends = _End(segment.inputs, inputs), _End(segment.outputs, outputs)
            return _Instance(instance, *ends, place, held.pop_all().close)

    def _reserve(self, runtime: Any) -> None:
        with attempting(f"reserve the cores of {self._device.name}"):
            self._context = runtime.Context()
            self._connections = [
                self._context.device_connect(device=self._device.name, num_sub_devices=1)
                for _ in range(self._device.cores)
            ]

    def _leave(self) -> None:
        self._users -= 1
        if not self._users and self._context is not None:
            context, self._context, self._connections = self._context, None, []
            context.release()


class _End:
    """The inputs or the outputs of a segment, and the place of each in the vendor's order."""

    def __init__(self, ours: Sequence[TensorInfo], theirs: Sequence[TensorInfo]) -> None:
        self.infos, self._theirs = ours, theirs
        self.places = locate(labels(ours), labels(theirs))
        matched = [theirs[place] for place in self.places]
        if len(ours) != len(theirs) or list(map(_facts, ours)) != list(map(_facts, matched)):
            raise ValueError(
                f"the Voyager SDK here has the buffers {list(theirs)}, and the pipeline was made "
                f"for {list(ours)}; load it from its file on this machine"
            )

    def allocate(self) -> list[Array]:
        return [np.zeros(info.shape, np.int8) for info in self._theirs]


def _facts(info: TensorInfo) -> tuple[Any, ...]:
    return info.shape, info.padding, info.scale, info.zero_point


class _Instance(Instance):
    def __init__(
        self, instance: Any, inputs: _End, outputs: _End, place: str, release: Callable[[], None]
    ) -> None:
        self._instance, self._inputs, self._outputs = instance, inputs, outputs
        self._place, self._release = place, release
        # The vendor may write to its inputs, so it never gets the caller's arrays.
        self._staged = inputs.allocate()

    def run(self, *buffers: Array) -> Sequence[Array]:
        if self._instance is None:
            raise ValueError("this instance is closed; load the segment again")
        for buffer, info, place in zip(
            buffers, self._inputs.infos, self._inputs.places, strict=True
        ):
            if buffer.dtype != np.int8 or buffer.shape != info.shape:
                raise ValueError(f"expected {info}, not {buffer.dtype}{list(buffer.shape)}")
            self._staged[place][...] = buffer
        results = self._outputs.allocate()
        with attempting(f"run a segment on {self._place}"):
            self._instance.run(self._staged, results)
        return tuple(results[place] for place in self._outputs.places)

    def close(self) -> None:
        self._instance = None
        with _lock, attempting(f"release {self._place}"):
            self._release()
