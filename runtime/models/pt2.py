"""`torch.export` files, run as they are by PyTorch. Opening one can run code."""

import io
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from axfuse.ir.errors import FormatError
from axfuse.ir.signature import Signature
from axfuse.ir.types import UNKNOWN, Array, TensorType
from axfuse.runtime.models.base import Engine, ForeignModel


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
        raise FormatError(f"PyTorch {torch.__version__} cannot read it: {error}") from error


def is_pt2(content: bytes) -> bool:
    try:
        names = zipfile.ZipFile(io.BytesIO(content)).namelist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError):
        return False
    return any(
        name.endswith(("archive_format", "serialized_exported_program.json")) for name in names
    )


class Pt2Engine(Engine):
    def __init__(self, content: bytes) -> None:
        super().__init__(content)
        program = load_program(content)
        self._torch, self._module, self._arguments = (
            import_torch(),
            program.module(),
            program.call_spec.in_spec,
        )
        examples = {node.name: node.meta.get("val") for node in program.graph.nodes}
        # An argument that is not a tensor was fixed on export, and is listed by its value.
        self._inputs = [
            spec.arg
            for spec in program.graph_signature.input_specs
            if spec.kind.name == "USER_INPUT"
        ]
        names = tuple(x.name for x in self._inputs if not hasattr(x, "value"))
        self.signature = Signature(names, tuple(self._type(examples[name]) for name in names))
        self.results = tuple(
            self._type(examples.get(x)) for x in program.graph_signature.user_outputs
        )

    def run(self, inputs: tuple[Array, ...]) -> list[Any]:
        torch = self._torch
        # Copies, since a program may write to its inputs and return its own buffers.
        tensors = (torch.from_numpy(np.array(x, order="C")) for x in inputs)
        leaves = [x.value if hasattr(x, "value") else next(tensors) for x in self._inputs]
        args, kwargs = self._arguments.unflatten(leaves)
        with torch.no_grad():
            results = torch.utils._pytree.tree_leaves(self._module(*args, **kwargs))
        return [x.detach().numpy().copy() if torch.is_tensor(x) else x for x in results]

    def _type(self, example: Any) -> TensorType:
        if not self._torch.is_tensor(example):
            return UNKNOWN
        dtype = self._torch.empty(0, dtype=example.dtype).numpy().dtype
        return TensorType(dtype, tuple(x if type(x) is int else None for x in example.shape))


class Pt2Model(ForeignModel):
    registered = True

    def open(self) -> Engine:
        return Pt2Engine.shared(self.content)


def pt2_model(path: str | os.PathLike[str], *, name: str = "") -> Pt2Model:
    """A `torch.export` file as an operator. Open only files that you trust."""
    try:
        return Pt2Model(Path(path).read_bytes(), name=name, file=str(Path(path).absolute()))
    except FormatError as error:
        raise FormatError(f"cannot load {os.fspath(path)}: {error}") from error
