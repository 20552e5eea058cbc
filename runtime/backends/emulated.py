"""The emulator as a back end, with boards that remember their settings."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from types import MappingProxyType
from typing import Any
from weakref import WeakValueDictionary

from axfuse.ir.dialects.device.boundary import DeviceSegment, Segment
from axfuse.ir.dialects.fused.shortcuts import Shortcuts
from axfuse.ir.support.threads import process_lock
from axfuse.ir.types import Array
from axfuse.passes.fusions.border import keep_border
from axfuse.passes.fusions.on_demand import heads_on_demand
from axfuse.passes.target import TARGETS
from axfuse.runtime import emulator
from axfuse.runtime.backends.base import Backend, Device, Instance, check_core, check_setting
from axfuse.runtime.environment import emulated_boards
from axfuse.runtime.jit.isa import Isa, select_isa

_M2_BOARDS = ("110m", "113m")
_DEFAULTS = {"clock": 800, "mvm_limitation": 100}
_ALLOWED = {"clock": (100, 200, 400, 600, 700, 800), "mvm_limitation": range(1, 101)}


@dataclass
class EmulatedCore:
    """Its settings change neither results nor speed."""

    settings: dict[str, int] = field(default_factory=_DEFAULTS.copy)
    writes: int = 0
    runs: int = 0


class Emulator(Backend):
    name = "emulator"
    target = TARGETS["emulator"]
    fusions = MappingProxyType({"border": keep_border, "demand": heads_on_demand})

    def __init__(self) -> None:
        self._cores: dict[tuple[Device, int], EmulatedCore] = {}
        self._programs: WeakValueDictionary[tuple[int, Isa | None], _Program]
        self._programs = WeakValueDictionary()
        self._load_lock = process_lock()

    @property
    def board_models(self) -> frozenset[str]:
        return frozenset((*_M2_BOARDS, *emulated_boards()))

    def devices(self) -> list[Device]:
        return [
            Device(f"emulator-{i}", x, "m2" if x in _M2_BOARDS else "pcie", self.target.cores)
            for i, x in enumerate(emulated_boards())
        ]

    def core(self, device: Device, core: int) -> EmulatedCore:
        """A core's settings as they stand, and how many writes and runs it has had."""
        check_core(device, core)
        return self._cores.setdefault((device, core), EmulatedCore())

    def load(self, segment: Segment, device: Device, cores: tuple[int, ...]) -> Instance:
        """Cores and pipelines that hold the same segment share its packed weights and arenas."""
        if not isinstance(segment, DeviceSegment):
            raise ValueError(f"the emulator cannot run a segment for {segment.backend!r}")
        key = id(segment), select_isa()
        with self._load_lock():
            program = self._programs.get(key) or _Program(segment, emulator.load(segment))
            self._programs[key] = program
        return _Instance(program, [self.core(device, core) for core in cores])

    def read_setting(self, device: Device, core: int, key: str) -> int:
        return self.core(device, core).settings[check_setting(key, _DEFAULTS)]

    def write_setting(self, device: Device, core: int, key: str, value: int) -> None:
        if value not in (allowed := _ALLOWED[check_setting(key, _DEFAULTS)]):
            choices = "1 to 100" if isinstance(allowed, range) else ", ".join(map(str, allowed))
            raise ValueError(f"{device.name} takes a {key} of {choices}, not {value!r}")
        state = self.core(device, core)
        state.settings[key] = value
        state.writes += 1


@dataclass(eq=False)
class _Program:
    segment: DeviceSegment
    """Kept alive, since its `id` is this program's cache key."""
    run: Callable[..., Any]

    def __post_init__(self) -> None:
        self.run_fused = emulator.with_shortcuts(self.run)


class _Instance(Instance):
    def __init__(self, program: _Program, cores: Sequence[EmulatedCore]) -> None:
        self._program: _Program | None = program
        self._cores = cores

    def run(self, *buffers: Array) -> Sequence[Array]:
        return self._counted(self._loaded().run(*buffers))

    def run_fused(self, shortcuts: Shortcuts, *buffers: Array) -> Sequence[Array]:
        return self._counted(self._loaded().run_fused(shortcuts, *buffers))

    def _loaded(self) -> _Program:
        if self._program is None:
            raise ValueError("this instance is closed; load the segment again")
        return self._program

    def _counted(self, outputs: Any) -> Sequence[Array]:
        for core in self._cores:
            core.runs += 1
        return outputs if type(outputs) is tuple else (outputs,)

    def close(self) -> None:
        self._program = None
