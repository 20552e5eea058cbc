"""Schedulers, and which of them a call belongs to."""

import atexit
import threading
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, contextmanager
from typing import Any

from axfuse.ir.interpreter import as_result
from axfuse.ir.parameters import checked, optional, whole
from axfuse.ir.support.threads import after_fork
from axfuse.ir.types import Array
from axfuse.runtime.backends.base import Backend, Device
from axfuse.runtime.backends.registry import get_backend, present_devices
from axfuse.runtime.context import run_context, run_with
from axfuse.runtime.device_config import DeviceConfig, Override, env_override
from axfuse.runtime.environment import emulated_boards
from axfuse.runtime.profiling import profiler
from axfuse.runtime.scheduler.core_queue import Call, CoreQueue
from axfuse.runtime.scheduler.leases import Binding
from axfuse.runtime.scheduler.multistream import Multistream
from axfuse.runtime.scheduler.pool import Allocation, Pool

Boards = Sequence[tuple[Backend, Device]]


class Scheduler(Multistream):
    """`create` makes one. It has no threads: each run waits for cores on its caller's."""

    def __init__(
        self, boards: Boards | None, num_workers: int | None, device_config: DeviceConfig | None
    ) -> None:
        self._boards, self.num_workers, self._config = boards, num_workers, device_config
        self._pools: dict[str, Pool] = {}
        self._is_open = True
        self._has_expired = self._is_closed = False
        self._reset_queue()

    @property
    def devices(self) -> list[Device]:
        """The boards that it may use."""
        return [device for _, device in self._boards or present_devices()]

    @property
    def is_connected(self) -> bool:
        """Whether it has not been closed."""
        return not self._is_closed

    def close(self) -> None:
        """Finish the calls that have begun, and give the boards back. A new default takes over."""
        _schedulers.remove(self)

    def stream(self, source: Any, pipeline: Any, **options: Any) -> Any:
        """`pipeline.stream(source, **options)`, under this scheduler."""
        with self._as_current():
            return pipeline.stream(source, **options)

    def batch(self, seq: Any, inputs: Iterable[Any]) -> Any:
        """`seq.batch(inputs)`, under this scheduler."""
        with self._as_current():
            return seq.batch(inputs)

    def _as_current(self) -> AbstractContextManager[None]:
        if self._is_closed:
            raise RuntimeError("this scheduler is closed; use scheduler.current() or create one")
        return run_with(scheduler=self)

    def _reset_queue(self) -> None:
        self._lock = threading.Lock()
        self._drained = threading.Condition(self._lock)
        self._queue = CoreQueue(self.num_workers)

    def _run(
        self, binding: Binding, key: Hashable, override: Override, buffers: Sequence[Array]
    ) -> Sequence[Array] | None:
        """The segment's outputs, or `None` if this scheduler has stopped taking calls."""
        call = Call()
        try:
            with self._lock:
                if not self._is_open:
                    return None
                allocation = self._allocation(binding)
                call.model_id, call.choices = id(allocation), allocation.groups
                self._queue.join(call)
            if call.granted:
                with profiler.paused():
                    call.granted.acquire()
            group = call.cores
            if (instance := allocation.instances.get((key, group))) is None:
                with profiler.paused():
                    indices = tuple(core.index for core in group)
                    instance = group[0].backend.load(binding.segment, group[0].device, indices)
                allocation.instances[key, group] = instance
            for core in group:
                core.configure(override, self._config, binding.config)
            # Frames that wait for a core need no CPU threads, so the running ones divide them all.
            frames = min(run_context().concurrent_frames, len(call.choices))
            with run_with(concurrent_frames=frames):
                if binding.shortcuts:
                    return instance.run_fused(binding.shortcuts, *buffers)
                return instance.run(*buffers)
        finally:
            with self._lock:
                self._queue.leave(call)
                if not self._is_open:
                    self._drained.notify_all()
                elif self._has_expired:
                    self._reclaim()

    def _allocation(self, binding: Binding) -> Allocation:
        if self._has_expired:
            self._reclaim()
        name = binding.backend
        if name not in self._pools:
            backend = get_backend(name)
            self._pools[name] = Pool(backend, self._devices_of(backend), self._on_lease_expiry)
        return self._pools[name].allocation(binding)

    def _devices_of(self, backend: Backend) -> Sequence[Device]:
        present = backend.devices()
        if not present:
            raise ValueError(f"this model runs on {backend.name!r}, which finds no board here")
        if chosen := [x for x in present if not self._boards or (backend, x) in self._boards]:
            return chosen
        raise ValueError(
            f"this model runs on {backend.name!r}, and the scheduler has none of its boards; "
            f"add {present[0].name} to its devices"
        )

    def _on_lease_expiry(self, _: object) -> None:
        """The garbage collector calls this from anywhere, so it must never wait for the lock."""
        self._has_expired = True
        if self._lock.acquire(blocking=False):
            try:
                if self._queue.is_idle():  # Otherwise this thread may be inside a back end.
                    self._reclaim()
            finally:
                self._lock.release()

    def _reclaim(self) -> None:
        self._has_expired = False
        for pool in self._pools.values():
            pool.drop_expired()
            if not pool.unload_retired(self._queue.busy):
                self._has_expired = True

    def _stop(self) -> None:
        """Finish the calls that have begun, restore the settings and unload everything."""
        with self._lock, ExitStack() as closing:
            self._is_open = False
            self._drained.wait_for(self._queue.is_idle)
            while self._pools:
                closing.callback(self._pools.popitem()[1].close)


class _Schedulers:
    """This process's schedulers. The default is open exactly when no other is."""

    def __init__(self) -> None:
        self.default = Scheduler(None, None, None)
        self.created: tuple[Scheduler, ...] = ()
        self.switching = threading.Lock()
        self.override: Override = True, None, None
        self._emulated = emulated_boards()

    def add(self, new: Scheduler) -> None:
        with self.switching:
            for other in self.created:
                if shared := [x.name for x in new.devices if x in other.devices]:
                    raise RuntimeError(
                        f"another scheduler holds {', '.join(shared)}; "
                        "leave its block first, or give each scheduler devices of its own"
                    )
            self._stop_default((*self.created, new))

    def remove(self, old: Scheduler) -> None:
        with self.switching:
            try:
                old._stop()
            finally:
                old._is_closed = True
                if old is self.default:
                    self.default = Scheduler(None, None, None)
                self.created = tuple(x for x in self.created if x is not old)
                self.default._is_open = not self.created

    def _stop_default(self, created: tuple[Scheduler, ...]) -> None:
        try:
            self.default._stop()
            self.created = created
        finally:
            self.default._is_open = not self.created

    def restore_boards(self) -> None:
        with self.switching:
            self._stop_default(self.created)

    def read_environment(self) -> None:
        """The default scheduler starts afresh if the emulated boards have changed."""
        self.override = env_override()
        if (boards := emulated_boards()) != self._emulated:
            self.restore_boards()
            self._emulated = boards

    def reset_after_fork(self) -> None:
        self.switching = threading.Lock()
        self.created = tuple(x for x in self.created if x._is_open)
        self.default._is_open = not self.created
        for scheduler in (self.default, *self.created):
            scheduler._reset_queue()
            for pool in scheduler._pools.values():
                pool.abandon_instances()


_schedulers = _Schedulers()
after_fork(_schedulers.reset_after_fork)
atexit.register(_schedulers.restore_boards)


def current() -> Scheduler:
    """The enclosing `create` block's scheduler; or else the newest one; or else the default."""
    created, own = _schedulers.created, run_context().scheduler
    if isinstance(own, Scheduler) and own in created:
        return own
    return created[-1] if created else _schedulers.default


@contextmanager
def create(
    devices: str | None = None,
    num_workers: int | None = None,
    device_config: DeviceConfig | None = None,
) -> Iterator[Scheduler]:
    """A scheduler that is current, and has its boards to itself, until the block ends.

    `devices` lists indices or names, with commas between. `num_workers` caps the runs at a time.
    """
    if not isinstance(device_config, DeviceConfig | None):
        raise ValueError(f"device_config must be a DeviceConfig, not {device_config!r}")
    workers = checked("num_workers", num_workers, optional(whole(1)))
    _schedulers.read_environment()
    scheduler = Scheduler(None if devices is None else _select(devices), workers, device_config)
    _schedulers.add(scheduler)
    try:
        with run_with(scheduler=scheduler):
            yield scheduler
    finally:
        _schedulers.remove(scheduler)


class ScheduledSegment:
    """Runs a segment under the current scheduler. Those with one `key` share what is loaded."""

    def __init__(self, binding: Binding, key: Hashable) -> None:
        self._binding, self._key, self._has_run = binding, key, False

    def __call__(self, *buffers: Array) -> Any:
        if not self._has_run:
            _schedulers.read_environment()
        override = _schedulers.override
        while (outputs := current()._run(self._binding, self._key, override, buffers)) is None:
            # That scheduler is closing. Another is current once the lock is free.
            with profiler.paused(), _schedulers.switching:
                pass
        self._has_run = True
        return as_result(outputs)


def _select(devices: str) -> Boards:
    """An index counts within each back end, so "0" is the first board that a model can use."""
    present = present_devices()
    labels = [
        (device.name, str(sum(other is backend for other, _ in present[:position])))
        for position, (backend, device) in enumerate(present)
    ]
    wanted = [word.strip() for word in str(devices).split(",")]
    if unknown := [word for word in wanted if not any(word in pair for pair in labels)]:
        choices = ", ".join(f"{index} or {name}" for name, index in labels)
        raise ValueError(
            f"there is no device {unknown[0]!r}; devices is a comma-separated list of: {choices}"
        )
    return [x for x, pair in zip(present, labels, strict=True) if set(pair) & set(wanted)]
