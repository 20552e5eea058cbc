"""Schedulers, and which of them a call belongs to."""

import atexit
import threading
from collections.abc import Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

from axfuse.ir.interpreter import as_result
from axfuse.ir.parameters import whole
from axfuse.ir.support.threads import after_fork
from axfuse.ir.types import Array
from axfuse.runtime.backends.base import Backend, Device
from axfuse.runtime.backends.registry import get_backend, present_devices
from axfuse.runtime.device_config import DeviceConfig, env_override
from axfuse.runtime.emulator.run.thread_pool import frames_at_once, side_by_side
from axfuse.runtime.environment import emulated_boards
from axfuse.runtime.profiling import untimed
from axfuse.runtime.scheduler.claims import Claim
from axfuse.runtime.scheduler.pool import Pool, Tenant
from axfuse.runtime.scheduler.turns import Turn, Turns

Boards = Sequence[tuple[Backend, Device]]


class Scheduler:
    """`create` makes one. It has no threads: each run happens on its caller's, in its turn."""

    def __init__(
        self, boards: Boards | None, num_workers: int | None, device_config: DeviceConfig | None
    ) -> None:
        self._boards, self.num_workers, self._config = boards, num_workers, device_config
        self._pools: dict[str, Pool] = {}
        self._is_open = True
        self._has_losses = False
        self._reset_turns()

    @property
    def devices(self) -> list[Device]:
        """The boards that it may use."""
        return [device for _, device in self._boards or present_devices()]

    def _reset_turns(self) -> None:
        self._lock = threading.Lock()
        self._drained = threading.Condition(self._lock)
        self._turns = Turns(self.num_workers)

    def _run(self, claim: Claim, key: Hashable, buffers: Sequence[Array]) -> Sequence[Array] | None:
        """The segment's outputs, or `None` if this scheduler has stopped taking calls."""
        override, turn = env_override(), Turn()
        try:
            with self._lock:
                if not self._is_open:
                    return None
                tenant = self._tenant(claim)
                turn.tenant, turn.choices = id(tenant), tenant.seats
                self._turns.join(turn)
            if turn.granted:
                with untimed():
                    turn.granted.acquire()
            seat = turn.seat
            if (instance := tenant.instances.get((key, seat))) is None:
                with untimed():
                    cores = tuple(core.index for core in seat)
                    instance = seat[0].backend.load(claim.segment, seat[0].device, cores)
                tenant.instances[key, seat] = instance
            for core in seat:
                core.configure(override, self._config, claim.config)
            # Frames that wait for a core need no threads, so those that have one get theirs.
            with side_by_side(min(frames_at_once(), len(turn.choices))):
                return instance.run(*buffers)
        finally:
            with self._lock:
                self._turns.leave(turn)
                if not self._is_open:
                    self._drained.notify_all()
                elif self._has_losses:
                    self._tidy()

    def _tenant(self, claim: Claim) -> Tenant:
        if self._has_losses:
            self._tidy()
        name = claim.backend
        if name not in self._pools:
            backend = get_backend(name)
            self._pools[name] = Pool(backend, self._devices_of(backend), self._note_loss)
        return self._pools[name].tenant(claim)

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

    def _note_loss(self, _: object) -> None:
        """The garbage collector calls this from anywhere, so it must never wait for the lock."""
        self._has_losses = True
        if self._lock.acquire(blocking=False):
            try:
                if self._turns.is_idle():  # Or else this thread may be inside a back end.
                    self._tidy()
            finally:
                self._lock.release()

    def _tidy(self) -> None:
        self._has_losses = False
        for pool in self._pools.values():
            pool.forget_collected()
            if not pool.unload_departed(self._turns.busy):
                self._has_losses = True

    def _stop(self) -> None:
        """Finish the calls that have begun, restore the settings and unload everything."""
        with self._lock, ExitStack() as closing:
            self._is_open = False
            self._drained.wait_for(self._turns.is_idle)
            while self._pools:
                closing.callback(self._pools.popitem()[1].close)


class _Schedulers:
    """This process's. The default is open exactly when none that `create` made is."""

    def __init__(self) -> None:
        self.default = Scheduler(None, None, None)
        self.created: tuple[Scheduler, ...] = ()
        self.switching = threading.Lock()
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

    def follow_environment(self) -> None:
        """The default starts afresh when `AXFUSE_EMULATOR` has changed."""
        if (boards := emulated_boards()) != self._emulated:
            self.restore_boards()
            self._emulated = boards

    def reset_after_fork(self) -> None:
        self.switching = threading.Lock()
        self.created = tuple(x for x in self.created if x._is_open)
        self.default._is_open = not self.created
        for scheduler in (self.default, *self.created):
            scheduler._reset_turns()
            for pool in scheduler._pools.values():
                pool.disown_instances()


_schedulers = _Schedulers()
_innermost: ContextVar[Scheduler | None] = ContextVar("scheduler", default=None)
after_fork(_schedulers.reset_after_fork)
atexit.register(_schedulers.restore_boards)


def current() -> Scheduler:
    """That of the `create` block around this code; or else the newest one; or else the default."""
    created, own = _schedulers.created, _innermost.get()
    if own is not None and own in created:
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
    try:
        workers = None if num_workers is None else int(whole(1)(num_workers))
    except ValueError as error:
        raise ValueError(f"num_workers {error}, not {num_workers!r}") from None
    env_override()  # A bad value shows now, not at the first frame.
    scheduler = Scheduler(None if devices is None else _select(devices), workers, device_config)
    _schedulers.add(scheduler)
    outer = _innermost.get()
    try:
        _innermost.set(scheduler)
        yield scheduler
    finally:
        _innermost.set(outer)
        _schedulers.remove(scheduler)


def run_claimed(claim: Claim, key: Hashable, *buffers: Array) -> Any:
    """Run a segment under the current scheduler. Calls with one `key` share what is loaded."""
    _schedulers.follow_environment()
    while (outputs := current()._run(claim, key, buffers)) is None:
        with untimed(), _schedulers.switching:  # Once it is free, another scheduler is current.
            pass
    return as_result(outputs)


def _select(devices: str) -> Boards:
    """An index counts within each back end, so "0" is the first board that a model can use."""
    present = present_devices()
    labels = [
        (device.name, str(sum(other is backend for other, _ in present[:position])))
        for position, (backend, device) in enumerate(present)
    ]
    wanted = [word.strip() for word in str(devices).split(",")]
    if strays := [word for word in wanted if not any(word in pair for pair in labels)]:
        choices = ", ".join(f"{index} or {name}" for name, index in labels)
        raise ValueError(
            f"there is no device {strays[0]!r}; devices is a comma-separated list of: {choices}"
        )
    return [x for x, pair in zip(present, labels, strict=True) if set(pair) & set(wanted)]
