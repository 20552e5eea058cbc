"""A core's settings, as the properties of the vendor's boards."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from axfuse.ir.support.threads import fork_safe_lock
from axfuse.runtime.backends.base import Device, check_core, check_setting
from axfuse.runtime.backends.metis.sdk import require, vendor_context

_PROPERTIES = {"clock": "clock_profile_core_{}", "mvm_limitation": "mvm_utilisation_core_{}"}
_BOARD_CLOCK = "clock_profile"
_POLL_SECONDS = 0.005

# A board reports one pending state for all its cores, so writes go one at a time.
_lock = fork_safe_lock()


class Settings:
    """Some boards have one clock for all cores. It gets the lowest value that any has asked for."""

    def __init__(self, device: Device) -> None:
        self._device = device
        self._asked: dict[int, int] = {}
        """On such a board, each core's clock, where it is not the one that was found."""
        self._found = 0

    def read(self, core: int, key: str) -> int:
        name = self._property(core, key)
        with self._board(f"read {name} of") as (context, board):
            properties = context.read_device_configuration(board)
            if key == "clock" and name not in properties:
                return self._asked.get(core, self._found_clock(properties))
            return round(float(properties[name]))

    def write(self, core: int, key: str, value: int, timeout: float) -> None:
        name = self._property(core, key)
        with self._board(f"set {name}={value} on") as (context, board):
            properties, asked = context.read_device_configuration(board), self._asked
            if key == "clock" and name not in properties:
                found = self._found_clock(properties)
                asked = {i: x for i, x in (asked | {core: value}).items() if x != found}
                name, value = _BOARD_CLOCK, min(asked.values(), default=found)
            is_set = _configure(context, board, {name: value}, time.monotonic() + timeout)
            self._asked = asked
        if not is_set:
            raise TimeoutError(
                f"{name}={value} is still pending on {self._device.name} after "
                f"{timeout:g} s; check the board, or set AXELERA_CONFIGURE_BOARD=0"
            )

    def _found_clock(self, properties: Any) -> int:
        if not self._asked:
            self._found = round(float(properties[_BOARD_CLOCK]))
        return self._found

    def _property(self, core: int, key: str) -> str:
        check_core(self._device, core)
        return _PROPERTIES[check_setting(key, _PROPERTIES)].format(core)

    @contextmanager
    def _board(self, task: str) -> Iterator[tuple[Any, Any]]:
        """A vendor context, and its own record of the board."""
        name = self._device.name
        with _lock, vendor_context(f"{task} {name}") as context:
            if not (boards := [x for x in context.list_devices() if x.name == name]):
                raise ConnectionError(f"it no longer lists {name}")
            yield context, boards[0]


def _configure(context: Any, board: Any, properties: dict[str, int], deadline: float) -> bool:
    ready, pending = False, require("runtime").Pending
    with suppress(pending):
        ready = context.configure_device(board, **properties)
    while not ready and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
        with suppress(pending):
            ready = context.device_ready(board)
    return ready
