"""The abstract back end, which each kind of device implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from types import MappingProxyType
from typing import Any

from axfuse.ir.dialects.device.boundary import Segment, TensorInfo
from axfuse.ir.dialects.fused.shortcuts import Shortcuts
from axfuse.ir.graph import Graph, Node
from axfuse.ir.types import Array
from axfuse.passes.target import Target


@dataclass(frozen=True)
class Device:
    """One board. Its name is unique among all back ends; `model` is "" when it is unknown."""

    name: str
    model: str
    form_factor: str
    cores: int


@dataclass(frozen=True, eq=False)
class Description:
    """The interface of a compiled region. Tensors come in any order, and match by name or shape."""

    inputs: Sequence[TensorInfo]
    outputs: Sequence[TensorInfo]
    preamble: Path | None = None
    """An ONNX file of what its compiler cut off the region's start, for the host to run."""
    postamble: Path | None = None
    in_order: bool = False
    """Whether tensors meet those of the two files by position, where their names don't match."""


class Instance(ABC):
    """A segment that is loaded on some cores. It is given one run at a time."""

    @abstractmethod
    def run(self, *buffers: Array) -> Sequence[Array]:
        """Take padded buffers of codes, and return new ones that no later run overwrites."""

    def run_fused(self, shortcuts: Shortcuts, *buffers: Array) -> Sequence[Array]:
        """Like `run`, but free to take the shortcuts that the back end's `fusions` have found."""
        return self.run(*buffers)

    @abstractmethod
    def close(self) -> None:
        """Free what it holds on the device. Closing twice does no harm."""


class Backend(ABC):
    """A process has one instance. The constructor takes nothing, and needs no driver or board.

    Several threads may call it at once, but never about the same core.
    """

    name: str
    """What `CompilerConfig(target=)` and a segment's `backend` call it."""

    target: Target

    board_models: frozenset[str] = frozenset()
    """The models that a `DeviceConfig` may name."""

    fusions: Mapping[str, Callable[[Graph, Node], Any]] = MappingProxyType({})
    """For each field of `Shortcuts` that its instances can use, the function that finds it."""

    keeps_names: bool = True
    """If its compiler doesn't, each input and output of a region gets a shape of its own."""

    @abstractmethod
    def devices(self) -> Sequence[Device]:
        """The boards that are present. Without a driver, raise an error that names the remedy."""

    def describe(self, segment: Segment) -> tuple[Sequence[TensorInfo], Sequence[TensorInfo]]:
        """The buffers that a segment reads, and those that it writes."""
        return segment.inputs, segment.outputs

    @abstractmethod
    def load(self, segment: Segment, device: Device, cores: tuple[int, ...]) -> Instance:
        """Load a segment on as many cores as its model's `aipu_cores_used`.

        Models share cores, so a core may hold several instances, which run in turn.
        """

    @abstractmethod
    def read_setting(self, device: Device, core: int, key: str) -> int:
        """A core's "clock" in MHz, or an entry of `device_config.SETTINGS`."""

    @abstractmethod
    def write_setting(self, device: Device, core: int, key: str, value: int) -> None:
        """Return once the value holds. Raise `ValueError` for one that the board refuses."""

    def has_compiler(self) -> bool:
        """Whether `compile` is overridden. Raise `ImportError` if its tools are not installed."""
        return type(self).compile is not Backend.compile

    def describe_files(self, files: Mapping[str, bytes]) -> Description:
        """Describe the files from `compile`. Each load calls it too, so it must need no board."""
        raise ValueError(f"the back end {self.name!r} has no compiler, and so no such files")

    def compile(
        self, region: Graph, calibration: Sequence[Sequence[Array]], options: Mapping[str, Any]
    ) -> Mapping[str, bytes] | None:
        """Files, by name, for a float region; or `None` if it runs axfuse's own programs.

        Each calibration sample has a float NCHW tensor for each of the region's inputs. `options`
        has the compiler's `model_name`, `aipu_cores_used` and `resources_used`. The region's
        tensors are called input0, input1, ... and output0, output1, ..., as in `to_onnx(region)`.
        """
        return None


def check_core(device: Device, core: int) -> None:
    if core not in range(device.cores):
        raise ValueError(f"{device.name} has cores 0 to {device.cores - 1}, not {core!r}")


def check_setting(key: str, known: Collection[str]) -> str:
    if key not in known:
        raise ValueError(f"no setting is called {key!r}; use {', '.join(known)}")
    return key
