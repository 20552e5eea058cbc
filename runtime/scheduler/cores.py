"""A board's core, and the settings that were written to it."""

from collections.abc import Mapping
from typing import TypeAlias

from axfuse.runtime.backends.base import Backend, Device
from axfuse.runtime.device_config import DeviceConfig, Override, board_model


class Core:
    def __init__(self, backend: Backend, device: Device, index: int) -> None:
        self.backend, self.device, self.index = backend, device, index
        self._originals: dict[str, int] = {}
        self._written: dict[str, int] = {}

    def configure(
        self, override: Override, scheduler: DeviceConfig | None, model: DeviceConfig | None
    ) -> None:
        """For each setting, the first argument that has it wins. The others are restored."""
        allowed, clock, mvm = override
        if not allowed:
            return
        wanted: dict[str, int] = {}
        for config in (model, scheduler):
            if config and (board := config.for_model(board_model(self.device))):
                wanted |= board.as_spec()
        wanted |= {key: x for key, x in (("clock", clock), ("mvm_limitation", mvm)) if x}
        self._write(wanted)

    def restore(self) -> None:
        self._write({})

    def _write(self, wanted: Mapping[str, int]) -> None:
        for key in wanted.keys() - self._originals.keys():
            value = self.backend.read_setting(self.device, self.index, key)
            self._originals[key] = self._written[key] = value
        for key, value in {**self._originals, **wanted}.items():
            if self._written.get(key) != value:
                self._written.pop(key, None)  # Unknown, should the write fail.
                self.backend.write_setting(self.device, self.index, key, value)
                self._written[key] = value


CoreGroup: TypeAlias = tuple[Core, ...]
"""The cores, all on one board, that one run occupies."""
