"""A segment that a back end has compiled for itself."""

from collections.abc import Mapping, Sequence
from dataclasses import field
from typing import Any, TypeAlias

from axfuse.ir.dialects.device.boundary import Segment, TensorInfo, check_buffer
from axfuse.ir.types import Array

Files: TypeAlias = Mapping[str, bytes]
"""Contents by relative path, with forward slashes."""

Label: TypeAlias = tuple[str, tuple[int, ...]]
"""A tensor's name, which may be empty, and its shape as a float tensor."""


class ForeignSegment(Segment):
    """Padded buffers in, padded buffers out. Only `backend` knows what its files mean."""

    backend: str
    files: Files = field(repr=False)
    inputs: tuple[TensorInfo, ...] = field(repr=False)
    outputs: tuple[TensorInfo, ...] = field(repr=False)

    def __post_init__(self) -> None:
        if not (self.inputs and self.outputs):
            raise ValueError("a segment needs an input and an output")
        for info in (*self.inputs, *self.outputs):
            check_buffer(info)

    def __call__(self, *buffers: Array) -> Any:
        raise RuntimeError(
            f"this segment runs only on the {self.backend!r} back end; call it in a pipeline"
        )


def labels(infos: Sequence[TensorInfo]) -> list[Label]:
    return [(info.name, info.float_type.dims) for info in infos]


def locate(wanted: Sequence[Label], offered: Sequence[Label]) -> list[int]:
    """Where each wanted tensor is: by its name, or else by a shape that leaves no doubt.

    Order tells nothing, since another compiler may change it.
    """
    places: dict[int, int] = {}
    for index, label in enumerate(wanted):
        if label[0] and wanted.count(label) == offered.count(label) == 1:
            places[index] = offered.index(label)
    unplaced = {i: label for i, label in enumerate(wanted) if i not in places}
    spare = {i: shape for i, (_, shape) in enumerate(offered) if i not in places.values()}
    shapes = [shape for _, shape in unplaced.values()]
    for index, (name, shape) in unplaced.items():
        alike = [place for place in spare if spare[place] == shape]
        if len(alike) != 1 or shapes.count(shape) != 1:
            raise ValueError(
                f"neither its name nor its shape tells which of {list(offered)} "
                f"is the tensor {name!r} of shape {shape}"
            )
        places[index] = alike[0]
    return [places[index] for index in range(len(wanted))]


def arranged(infos: Sequence[TensorInfo], order: Sequence[Label]) -> tuple[TensorInfo, ...]:
    """All of `infos`, in the order of the labels."""
    if len(infos) != len(order):
        raise ValueError(f"expected the tensors {list(order)}, not {labels(infos)}")
    return tuple(infos[place] for place in locate(order, labels(infos)))
