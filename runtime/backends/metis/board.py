"""A board's reserved cores, and the segments that are loaded on them."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from typing import Any

import numpy as np

from axfuse.ir.dialects.device.boundary import TensorInfo
from axfuse.ir.dialects.device.foreign import ForeignSegment, labels, locate
from axfuse.ir.support.threads import fork_safe_lock
from axfuse.ir.types import Array
from axfuse.runtime.backends.base import Device, Instance
from axfuse.runtime.backends.metis.builds import ENTRY, buffers_of
from axfuse.runtime.backends.metis.sdk import require, translating_errors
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
        location = f"core {core} of {self._device.name}"
        with _lock, ExitStack() as cleanup:
            self._users += 1
            cleanup.callback(self._release)
            if self._context is None:
                self._reserve(runtime)
            with translating_errors(f"load a segment on {location}"):
                model = self._context.load_model(str(path))
                cleanup.callback(model.release)
                inputs, outputs = buffers_of(model)
                instance = self._connections[core].load_model_instance(
                    model, num_sub_devices=1, aipu_cores=1
                )
                cleanup.callback(instance.release)
            maps = _BufferMap(segment.inputs, inputs), _BufferMap(segment.outputs, outputs)
            return _Instance(instance, *maps, location, cleanup.pop_all().close)

    def _reserve(self, runtime: Any) -> None:
        with translating_errors(f"reserve the cores of {self._device.name}"):
            self._context = runtime.Context()
            self._connections = [
                self._context.device_connect(device=self._device.name, num_sub_devices=1)
                for _ in range(self._device.cores)
            ]

    def _release(self) -> None:
        self._users -= 1
        if not self._users and self._context is not None:
            context, self._context, self._connections = self._context, None, []
            context.release()


class _BufferMap:
    """The inputs or the outputs of a segment, and each one's index in the vendor's order."""

    def __init__(self, ours: Sequence[TensorInfo], theirs: Sequence[TensorInfo]) -> None:
        self.infos, self._theirs = ours, theirs
        self.indices = locate(labels(ours), labels(theirs))
        matched = [theirs[index] for index in self.indices]
        if len(ours) != len(theirs) or list(map(_layout, ours)) != list(map(_layout, matched)):
            raise ValueError(
                f"the Voyager SDK here has the buffers {list(theirs)}, and the pipeline was made "
                f"for {list(ours)}; load it from its file on this machine"
            )

    def allocate(self) -> list[Array]:
        return [np.zeros(info.shape, np.int8) for info in self._theirs]


def _layout(info: TensorInfo) -> tuple[Any, ...]:
    return info.shape, info.padding, info.scale, info.zero_point


class _Instance(Instance):
    def __init__(
        self,
        instance: Any,
        inputs: _BufferMap,
        outputs: _BufferMap,
        location: str,
        release: Callable[[], None],
    ) -> None:
        self._instance, self._inputs, self._outputs = instance, inputs, outputs
        self._location, self._release = location, release
        # The vendor may write to its inputs, so it never gets the caller's arrays.
        self._staged = inputs.allocate()
        # It allows an instance only one thread, and our callers take turns.
        self._thread = ThreadPoolExecutor(1, "axfuse-metis")

    def run(self, *buffers: Array) -> Sequence[Array]:
        if self._instance is None:
            raise ValueError("this instance is closed; load the segment again")
        for buffer, info, index in zip(
            buffers, self._inputs.infos, self._inputs.indices, strict=True
        ):
            if buffer.dtype != np.int8 or buffer.shape != info.shape:
                raise ValueError(f"expected {info}, not {buffer.dtype}{list(buffer.shape)}")
            self._staged[index][...] = buffer
        results = self._outputs.allocate()
        with translating_errors(f"run a segment on {self._location}"):
            self._thread.submit(self._instance.run, self._staged, results).result()
        return tuple(results[index] for index in self._outputs.indices)

    def close(self) -> None:
        self._instance = None
        self._thread.shutdown()  # It waits for a run whose caller was interrupted.
        with _lock, translating_errors(f"release {self._location}"):
            self._release()
