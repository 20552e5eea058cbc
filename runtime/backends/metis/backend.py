"""The back-end interface, in terms of the Voyager SDK."""

from collections.abc import Mapping, Sequence
from typing import Any

from axfuse.ir.dialects.device.boundary import Segment
from axfuse.ir.dialects.device.foreign import Files, ForeignSegment
from axfuse.ir.graph import Graph
from axfuse.ir.support.threads import after_fork
from axfuse.ir.types import Array
from axfuse.runtime.backends.base import (
    Backend,
    Description,
    Device,
    Instance,
    check_core,
)
from axfuse.runtime.backends.metis import builds
from axfuse.runtime.backends.metis.board import Board
from axfuse.runtime.backends.metis.sdk import require, vendor_context
from axfuse.runtime.backends.metis.settings import Settings
from axfuse.runtime.backends.metis.target import METIS

_KNOWN_MODELS = frozenset(("110m", "113m"))


class Metis(Backend):
    name = "metis"
    target = METIS
    keeps_names = False

    setting_timeout = 10.0
    """How many seconds a setting may stay pending."""

    def __init__(self) -> None:
        self._boards: dict[Device, Board] = {}
        self._settings: dict[Device, Settings] = {}
        after_fork(self._boards.clear)  # A child must not use its parent's connections.

    @property
    def board_models(self) -> frozenset[str]:
        return _KNOWN_MODELS | _vendor_models()

    def devices(self) -> list[Device]:
        with vendor_context("list its boards") as context:
            return list(map(_device, context.list_devices()))

    def load(self, segment: Segment, device: Device, cores: tuple[int, ...]) -> Instance:
        if not isinstance(segment, ForeignSegment) or segment.backend != self.name:
            raise ValueError(
                f"Metis cannot run a segment for {segment.backend!r}; compile with target='metis'"
            )
        check_core(device, cores[0])
        return self._boards.setdefault(device, Board(device)).load(segment, cores[0])

    def read_setting(self, device: Device, core: int, key: str) -> int:
        return self._settings.setdefault(device, Settings(device)).read(core, key)

    def write_setting(self, device: Device, core: int, key: str, value: int) -> None:
        settings = self._settings.setdefault(device, Settings(device))
        settings.write(core, key, value, self.setting_timeout)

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


def _vendor_models() -> frozenset[str]:
    """Older releases of the SDK cannot tell a board's model."""
    try:
        return frozenset(require("runtime.device_config").board_models())
    except ImportError:
        return frozenset()


def _device(info: Any) -> Device:
    known = _vendor_models()
    model = require("runtime.device_config").board_model(info) if known else None
    model = model if model in known else ""  # It gives a form factor where it knows no model.
    return Device(info.name, model, info.board_type.name, info.subdevice_count)
