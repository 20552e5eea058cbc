"""The back-end interface, in terms of the Voyager SDK."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

from axfuse.ir.dialects.device.boundary import Segment
from axfuse.ir.dialects.device.foreign import Files, ForeignSegment
from axfuse.ir.graph import Graph
from axfuse.ir.support.threads import after_fork, fork_safe_lock
from axfuse.ir.types import Array
from axfuse.passes.target import TARGETS
from axfuse.runtime.backends.base import (
    Backend,
    Description,
    Device,
    Instance,
    check_core,
    check_setting,
)
from axfuse.runtime.backends.metis import builds
from axfuse.runtime.backends.metis.board import Board
from axfuse.runtime.backends.metis.sdk import require, vendor_context

_PROPERTIES = {"clock": "clock_profile_core_{}", "mvm_limitation": "mvm_utilisation_core_{}"}
_POLL_SECONDS = 0.005

# A board reports one pending state for all its cores, so writes go one at a time.
_settings_lock = fork_safe_lock()


class Metis(Backend):
    name = "metis"
    # The vendor's compiler does its own layout, and cuts off the ends that it cannot run.
    target = replace(TARGETS["emulator"], name="metis", any_layout=False, precisions=("int8",))
    board_models = frozenset(("110m", "113m"))

    setting_timeout = 10.0
    """How many seconds a setting may stay pending."""

    def __init__(self) -> None:
        self._boards: dict[Device, Board] = {}
        after_fork(self._boards.clear)  # A child must not use its parent's connections.

    def devices(self) -> list[Device]:
        with vendor_context("list its boards") as context:
            return list(map(self._device, context.list_devices()))

    def _device(self, info: Any) -> Device:
        stated = info.board_controller_board_type.lower()
        model = next((x for x in sorted(self.board_models) if x in stated), "")
        return Device(info.name, model, info.board_type.name, info.subdevice_count)

    def load(self, segment: Segment, device: Device, cores: tuple[int, ...]) -> Instance:
        if not isinstance(segment, ForeignSegment) or segment.backend != self.name:
            raise ValueError(
                f"Metis cannot run a segment for {segment.backend!r}; compile with target='metis'"
            )
        check_core(device, cores[0])
        return self._boards.setdefault(device, Board(device)).load(segment, cores[0])

    def read_setting(self, device: Device, core: int, key: str) -> int:
        name = _property(device, core, key)
        with _settings_lock, vendor_context(f"read {name} of {device.name}") as context:
            return round(float(context.read_device_configuration(_find(context, device))[name]))

    def write_setting(self, device: Device, core: int, key: str, value: int) -> None:
        name, pending = _property(device, core, key), require("runtime").Pending
        with _settings_lock, vendor_context(f"set {name}={value} on {device.name}") as context:
            board, ready = _find(context, device), False
            deadline = time.monotonic() + self.setting_timeout
            with suppress(pending):
                ready = context.configure_device(board, **{name: value})
            while not ready and time.monotonic() < deadline:
                time.sleep(_POLL_SECONDS)
                with suppress(pending):
                    ready = context.device_ready(board)
        if not ready:
            raise TimeoutError(
                f"{name}={value} is still pending on {device.name} after "
                f"{self.setting_timeout:g} s; check the board, or set AXELERA_CONFIGURE_BOARD=0"
            )

    def has_compiler(self) -> bool:
        require("compiler")
        require("runtime")  # Only the runtime can describe a build's tensors.
        return True

    def compile(
        self, region: Graph, calibration: Sequence[Sequence[Array]], options: Mapping[str, Any]
    ) -> Files:
        return builds.build(region, calibration, options)

    def describe_files(self, files: Files) -> Description:
        return builds.describe(files)


def _find(context: Any, device: Device) -> Any:
    """The vendor's own record of a board."""
    for found in context.list_devices():
        if found.name == device.name:
            return found
    raise ConnectionError(f"it no longer lists {device.name}")


def _property(device: Device, core: int, key: str) -> str:
    check_core(device, core)
    return _PROPERTIES[check_setting(key, _PROPERTIES)].format(core)
