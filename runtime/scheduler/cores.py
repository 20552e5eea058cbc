"""A core that a scheduler holds, and the settings that it has been given."""

from collections.abc import Mapping
from typing import TypeAlias

from axfuse.runtime.backends.base import Backend, Device
from axfuse.runtime.device_config import DeviceConfig, Override, board_model


class Core:
    def __init__(self, backend: Backend, device: Device, index: int) -> None:
        self.backend, self.device, self.index = backend, device, index
        self._originals: dict[str, int] = {}
        self._held: dict[str, int] = {}

    def configure(
        self, override: Override, scheduler: DeviceConfig | None, model: DeviceConfig | None
    ) -> None:
        """Hold the first answer that the arguments give for each setting, or else the original."""
        allowed, clock, mvm = override
        if not allowed:
            return
        wanted: dict[str, int] = {}
        for config in (model, scheduler):
            if config and (board := config.for_model(board_model(self.device))):
                wanted |= board.as_spec()
        wanted |= {key: x for key, x in (("clock", clock), ("mvm_limitation", mvm)) if x}
        self._hold(wanted)

    def restore(self) -> None:
        self._hold({})

    def _hold(self, wanted: Mapping[str, int]) -> None:
        for key in wanted.keys() - self._originals.keys():
            value = self.backend.read_setting(self.device, self.index, key)
            self._originals[key] = self._held[key] = value
        for key, value in {**self._originals, **wanted}.items():
            if self._held.get(key) != value:
                self._held.pop(key, None)  # Unknown, should the write fail.
                self.backend.write_setting(self.device, self.index, key, value)
                self._held[key] = value


Seat: TypeAlias = tuple[Core, ...]
"""The cores, all on one board, that one run occupies."""
