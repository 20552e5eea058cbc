"""`torch.export` files, run as they are by PyTorch. Opening one can run code."""

import io
import os
import re
import zipfile
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from axfuse.ir.dialects.pipeline.signature import Signature
from axfuse.ir.errors import FormatError
from axfuse.ir.types import UNKNOWN, Array, TensorType
from axfuse.runtime.models.base import Engine, ForeignModel, RunModel

ON_THE_CPU = "export it again with the module and its example inputs on the CPU: model.cpu()"


def import_torch() -> Any:
    try:
        import torch
    except ImportError as error:
        raise ImportError("PyTorch models need torch; run pip install 'axfuse[torch]'") from error
    return torch


def load_program(content: bytes) -> Any:
    """The `ExportedProgram` that a .pt2 holds."""
    if not is_pt2(content):
        raise FormatError("it is not a .pt2; write one with torch.export.export and .save")
    torch = import_torch()
    try:
        return torch.export.load(io.BytesIO(content))
    except Exception as error:  # PyTorch's errors share no narrower base class.
        # Its own message may only point to warnings, so the file is asked first.
        cause = _known_cause(content, torch.__version__) or (
            f"{error}; if it has custom operators, first import the module that defines them"
        )
        raise FormatError(f"PyTorch {torch.__version__} cannot read it: {cause}") from error


def _known_cause(content: bytes, installed: str) -> str | None:
    graphs = b""
    with suppress(zipfile.BadZipFile, zlib.error), zipfile.ZipFile(io.BytesIO(content)) as archive:
        graphs = b"".join(archive.read(x) for x in archive.namelist() if x.endswith(".json"))
    if re.search(rb'"type": ?"cuda"', graphs):
        return f"it was exported on CUDA, so {ON_THE_CPU}"
    writer = re.search(rb'"torch_version": ?"(\d+\.\d+)', graphs)
    if writer and _release(version := writer[1].decode()) > _release(installed):
        return (
            f"a newer PyTorch, {version}, wrote it; install that release, or export the model "
            "again with this one"
        )
    return None


def _release(version: str) -> list[int]:
    return list(map(int, version.split(".")[:2]))


def is_pt2(content: bytes) -> bool:
    try:
        return has_pt2_members(zipfile.ZipFile(io.BytesIO(content)))
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return False


def has_pt2_members(archive: zipfile.ZipFile) -> bool:
    endings = "archive_format", "serialized_exported_program.json"
    return any(name.endswith(endings) for name in archive.namelist())


def signature_of(program: Any) -> Signature:
    names = tuple(x.name for x in _user_inputs(program) if not hasattr(x, "value"))
    return Signature(names, _types(program, names))


def arguments(program: Any, tensors: Iterable[Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """The signature's tensors as the `args` and `kwargs` that the program's module takes."""
    tensors = iter(tensors)
    leaves = [x.value if hasattr(x, "value") else next(tensors) for x in _user_inputs(program)]
    args, kwargs = program.call_spec.in_spec.unflatten(leaves)
    return args, kwargs


def _user_inputs(program: Any) -> list[Any]:
    """An argument that is not a tensor was fixed on export, and is listed by its `value`."""
    specs = program.graph_signature.input_specs
    return [spec.arg for spec in specs if spec.kind.name == "USER_INPUT"]


def _types(program: Any, names: Iterable[Any]) -> tuple[TensorType, ...]:
    examples = {node.name: node.meta.get("val") for node in program.graph.nodes}
    return tuple(_type(examples.get(name)) for name in names)


def _type(example: Any) -> TensorType:
    torch = import_torch()
    if not torch.is_tensor(example) or example.dtype == torch.bfloat16:  # NumPy has none.
        return UNKNOWN
    dtype = torch.empty(0, dtype=example.dtype).numpy().dtype
    return TensorType(dtype, tuple(x if type(x) is int else None for x in example.shape))


class Pt2Engine(Engine):
    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        self._program = load_program(content)
        self._module = self._program.module()
        self.signature = signature_of(self._program)
        self.results = _types(self._program, self._program.graph_signature.user_outputs)

    def run(self, inputs: tuple[Array, ...]) -> list[Any]:
        torch = import_torch()
        # Copies, since a program may write to its inputs and return its own buffers.
        tensors = (torch.from_numpy(np.array(x, order="C")) for x in inputs)
        args, kwargs = arguments(self._program, tensors)
        with torch.no_grad():
            results = self._program.call_spec.out_spec.flatten_up_to(self._module(*args, **kwargs))
        return [x.detach().numpy().copy() if torch.is_tensor(x) else x for x in results]


class Sidecar(RunModel):
    """The last part of a compiled model, which PyTorch runs because ONNX cannot express it."""

    def infer(self, *inputs: TensorType) -> tuple[TensorType, ...]:
        needed = self.engine.signature.types
        if len(inputs) != len(needed) or not all(map(TensorType.agrees_with, inputs, needed)):
            raise ValueError(f"it takes {list(map(str, needed))}, not {list(map(str, inputs))}")
        return self.engine.results


class Pt2Model(ForeignModel, wire_name="pt2_model"):
    registered = True

    def open(self) -> Engine:
        return Pt2Engine.shared(self.content)


def pt2_model(path: str | os.PathLike[str], *, name: str = "") -> Pt2Model:
    """A `torch.export` file as an operator. Open only files that you trust."""
    try:
        return Pt2Model(Path(path).read_bytes(), name=name, file=str(Path(path).absolute()))
    except FormatError as error:
        raise FormatError(f"cannot load {os.fspath(path)}: {error}") from error
