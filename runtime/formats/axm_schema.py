"""The keys of an .axm's manifest.toml, in the order in which they are written."""

from typing import Any, ClassVar

from msgspec import Struct


class Input(Struct):
    name: str
    dtype: str
    shape: tuple[int, ...]


class Tensor(Struct):
    """An input or output of a foreign step, by its back end's name and its NCHW shape."""

    name: str
    shape: tuple[int, ...]


class StepEntry(Struct, tag_field="kind"):
    name: str
    inputs: list[int]

    member_keys: ClassVar[tuple[str, ...]]
    risk: ClassVar[str] = ""
    """Why loading it needs `trust`, if it does."""

    @property
    def members(self) -> list[str]:
        return [getattr(self, key) for key in self.member_keys]


class HostStep(StepEntry, tag="host"):
    graph: str

    member_keys = ("graph",)


class DeviceStep(StepEntry, tag="device"):
    program: str
    weights: str

    member_keys = ("program", "weights")


class SidecarStep(StepEntry, tag="pt2"):
    program: str

    member_keys = ("program",)
    risk = "a .pt2 sidecar, and opening one can run code"


class ForeignStep(StepEntry, tag="foreign"):
    backend: str
    reads: list[Tensor]
    writes: list[Tensor]
    files: str

    member_keys = ("files",)
    risk = "a segment that another compiler made, and loading one can run code"


class Compilation(Struct):
    """The keys of the open table `compilation` that the runtime reads."""

    target: str = "emulator"
    aipu_cores_used: int = 1
    input_ranges: dict[str, tuple[float, float]] = {}


class Manifest(Struct):
    format: str
    schema_version: str
    name: str
    output_names: tuple[str, ...]
    results: list[int]
    inputs: list[Input]
    steps: list[HostStep | DeviceStep | SidecarStep | ForeignStep]
    compilation: dict[str, Any]
    metadata: dict[str, str]
    sha256: dict[str, str]
