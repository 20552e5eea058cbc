"""A step that a back end has compiled: its files, and the tensors that the manifest connects."""

import io
from collections.abc import Sequence
from typing import Any

from axfuse.ir.dialects.device.boundary import TensorInfo
from axfuse.ir.dialects.device.foreign import ForeignSegment, Label, arranged, labels
from axfuse.runtime.backends.registry import get_backend
from axfuse.runtime.formats import archive
from axfuse.runtime.formats.table import Table

KEYS = ("backend", "reads", "writes")


def encode(segment: ForeignSegment) -> tuple[dict[str, Any], bytes]:
    """The step's keys, and its member."""
    reads, writes = _entries(segment.inputs), _entries(segment.outputs)
    keys = {"backend": segment.backend, "reads": reads, "writes": writes}
    return keys, archive.pack(segment.files)


def decode(step: Table, content: bytes, *, lenient: bool) -> ForeignSegment:
    """Scales and padding come from the back end, which alone knows them."""
    backend, files = step.get("backend", str), archive.unpack(io.BytesIO(content))
    reads, writes = (_labels(step.tables(key), lenient) for key in ("reads", "writes"))
    found = get_backend(backend).describe_files(files)
    inputs, outputs = arranged(found.inputs, reads), arranged(found.outputs, writes)
    return ForeignSegment(backend, files, inputs, outputs, name=step.get("name", str))


def _entries(infos: Sequence[TensorInfo]) -> list[dict[str, Any]]:
    return [{"name": name, "shape": shape} for name, shape in labels(infos)]


def _labels(entries: Sequence[Table], lenient: bool) -> list[Label]:
    for entry in entries:
        entry.only(("name", "shape"), lenient=lenient)
    return [(entry.get("name", str), tuple(entry.many("shape", int))) for entry in entries]
