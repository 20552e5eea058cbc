"""`op.load`: tells what a file is by its content."""

import os
from pathlib import Path

from axfuse.ir.errors import FormatError
from axfuse.runtime.formats import archive, axm
from axfuse.runtime.models import CompiledModel
from axfuse.runtime.postamble.declaration import Postamble


def load(
    file: str | os.PathLike[str], *, name: str = "", using_postamble: Postamble | None = None
) -> CompiledModel:
    """A compiled model, from an .axm archive or folder, as an operator."""
    path = Path(file)
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist; make an .axm with compiler.build")
    try:
        model = axm.decode(_members(path))
    except FormatError as error:
        raise FormatError(f"cannot load {path}: {error}") from error
    return CompiledModel(model, name=name, using_postamble=using_postamble)


def _members(path: Path) -> archive.Members:
    if path.is_dir():
        members = archive.read_folder(path)
    else:
        with path.open("rb") as file:
            if not (start := file.read(4)).startswith(b"PK"):
                raise FormatError(_what_it_is(start))
            members = archive.unpack(file)
    if archive.MANIFEST not in members:
        raise FormatError(f"it has no {archive.MANIFEST}, so axfuse did not compile it")
    return members


def _what_it_is(start: bytes) -> str:
    if start[:1] == b"\x08":
        return "it is an ONNX model; run it with op.onnx_model, or compile it with compiler.build"
    return f"it is {'not an .axm' if start else 'empty'}; make one with compiler.build"
