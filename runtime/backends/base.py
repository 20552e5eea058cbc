"""All that axfuse needs from a kind of device."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from axfuse.ir.dialects.device.boundary import Segment, TensorInfo
from axfuse.ir.graph import Graph
from axfuse.ir.types import Array
from axfuse.passes.target import Target


@dataclass(frozen=True)
class Device:
    """One board. Its name is unique among all back ends; `model` is "" when it can't be told."""

    name: str
    model: str
    form_factor: str
    cores: int


@dataclass(frozen=True, eq=False)
class Description:
    """What a back end made of a region. Tensors come in any order, and match by name or shape."""

    inputs: Sequence[TensorInfo]
    outputs: Sequence[TensorInfo]
    preamble: Path | None = None
    """An ONNX file of what its compiler cut off the region's start, for the host to run."""
    postamble: Path | None = None


class Instance(ABC):
    """A segment that is loaded on some cores. It is given one run at a time."""

    @abstractmethod
    def run(self, *buffers: Array) -> Sequence[Array]:
        """Padded int8 buffers in, and new ones out, which later runs leave alone."""

    @abstractmethod
    def close(self) -> None:
        """Free what it holds on the device. Closing twice does no harm."""


class Backend(ABC):
    """A process makes one, with no arguments. That must work without a driver or a board.

    Several threads may call it at once, but never about the same core.
    """

    name: str
    """What `CompilerConfig(target=)` and a segment's `backend` call it."""

    target: Target

    board_models: frozenset[str] = frozenset()
    """The models that a `DeviceConfig` may name."""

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
        """Whether it has a `compile` of its own. Raise `ImportError` if that lacks its tools."""
        return type(self).compile is not Backend.compile

    def describe_files(self, files: Mapping[str, bytes]) -> Description:
        """The tensors of what `compile` gave. It is asked again at each load, with no board."""
        raise ValueError(f"the back end {self.name!r} has no compiler, and so no such files")

    def compile(
        self, region: Graph, calibration: Sequence[Sequence[Array]], options: Mapping[str, Any]
    ) -> Mapping[str, bytes] | None:
        """Files, by name, for a float region; or `None` if it runs axfuse's own int8 programs.

        Each calibration sample has a float NCHW tensor for each of the region's inputs. `options`
        has the compiler's `model_name`, `aipu_cores_used` and `resources_used`. The region's
        tensors are called input0, input1, ... and output0, output1, ..., as in `to_onnx(region)`.
        """
        return None
