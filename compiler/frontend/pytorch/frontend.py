"""What the rest of the compiler sees of PyTorch. Importing this module does not import torch."""

import logging
import sys
import warnings
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from os import PathLike
from pathlib import Path
from typing import Any

from onnx import ModelProto

from axfuse.compiler.calibration.samples import Sample
from axfuse.compiler.frontend.pytorch.ending import Ending
from axfuse.ir.errors import CompileError
from axfuse.ir.support.names import as_text
from axfuse.ir.types import Array
from axfuse.runtime.models.pt2 import has_pt2_members


def is_pytorch(source: Any) -> bool:
    """A file is told by its content."""
    if isinstance(source, str | PathLike):
        try:
            with zipfile.ZipFile(source) as archive:
                return has_pt2_members(archive)
        except (zipfile.BadZipFile, OSError):
            return False
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(source, torch.nn.Module | torch.export.ExportedProgram)


def convert(
    source: Any,
    shapes: Mapping[str, Sequence[int]],
    example: Sample | None,
    pins: Mapping[str, Array],
) -> tuple[ModelProto, Ending]:
    """The ONNX part has fixed shapes, and its graph has the model's name."""
    for package in ("torch", "onnxscript"):
        if find_spec(package) is None:
            raise CompileError(f"PyTorch models need {package}; run pip install 'axfuse[torch]'")
    with _quietly():
        from axfuse.compiler.frontend.pytorch.capturing import capture
        from axfuse.compiler.frontend.pytorch.splitting import split

        proto, ending = split(capture(source, shapes, example, pins))
    proto.graph.name = as_text(Path(source).stem) if isinstance(source, str | PathLike) else "model"
    return proto, ending


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter logs and warns about its own affairs, such as a missing torchvision."""
    before = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)
