"""`op.load`: tells what a file is by its content."""

import os
from pathlib import Path
from typing import Any

from axfuse.ir.errors import FormatError
from axfuse.runtime.device_config import DeviceConfig
from axfuse.runtime.formats import archive, axm
from axfuse.runtime.formats.axe import reader, schema
from axfuse.runtime.formats.manifest import IncompatibleAxeError
from axfuse.runtime.models.compiled import CompiledModel
from axfuse.runtime.pipeline.base import Pipeline
from axfuse.runtime.postamble.declaration import Postamble


def load(
    file: str | os.PathLike[str],
    *,
    name: str = "",
    core_allocation: int | str | None = None,
    using_postamble: Postamble | None = None,
    device_config: DeviceConfig | None = None,
    trust: bool = False,
) -> Pipeline:
    """A compiled model (.axm) or a whole pipeline (.axe), from an archive or a folder.

    Options given for a package replace those that it records. `trust` allows members that can run
    code.
    """
    if not isinstance(file, str | os.PathLike):
        raise TypeError(f"op.load takes the path of an .axm or .axe, not {file!r}")
    if not isinstance(trust, bool):
        raise ValueError(f"trust must be True or False, not {trust!r}")
    path = Path(file)
    if not path.exists():
        raise FileNotFoundError(
            f"{path} does not exist; make it with `axfuse compile` or compiler.build"
        )
    try:
        pipeline = _decode(_members(path), str(path.absolute()), trust)
    except IncompatibleAxeError:
        raise
    except FormatError as error:
        places = "".join(f" ({note})" for note in getattr(error, "__notes__", ()))
        raise FormatError(f"cannot load {path}: {error}{places}") from error
    pipeline.name = name
    _set_options(
        pipeline,
        core_allocation=core_allocation,
        using_postamble=using_postamble,
        device_config=device_config,
    )
    return pipeline


def load_axe(path: str | os.PathLike[str], *, name: str = "", trust: bool = False) -> Pipeline:
    """`load`, for packages only."""
    if isinstance(package := load(path, name=name, trust=trust), CompiledModel):
        raise FormatError(f"{path} is a compiled model, not a package; open it with op.load")
    return package


def _members(path: Path) -> archive.Members:
    if path.is_dir():
        return archive.read_folder(path)
    with path.open("rb") as file:
        if not (start := file.read(4)).startswith(b"PK"):
            raise FormatError(_identify(start))
        return archive.unpack(file)


def _decode(members: archive.Members, file: str, trust: bool) -> Pipeline:
    if schema.MANIFEST in members:
        return reader.decode(members, file, trust=trust)
    if archive.MANIFEST in members:
        return CompiledModel(axm.decode(members, trust=trust), file=file)
    if any(name.endswith("archive_format") for name in members):
        raise FormatError(
            "it is a PyTorch program; run it with op.pt2_model, or compile it with compiler.build"
        )
    raise FormatError(axm.describe_foreign(members))


def _identify(start: bytes) -> str:
    if start[:1] == b"\x08":
        return (
            "it is an ONNX model; compile it with `axfuse compile` or compiler.build, "
            "or run it as it is with op.onnx_model"
        )
    return f"it is {'not an .axm or .axe' if start else 'empty'}; make one with compiler.build"


def _set_options(pipeline: Pipeline, **options: Any) -> None:
    models = [step for step in pipeline.walk() if isinstance(step, CompiledModel)]
    for key, value in options.items():
        if value is None:
            continue
        if not models or (key == "using_postamble" and len(models) > 1):
            raise ValueError(
                f"{key} cannot apply to a package with {len(models)} compiled models; "
                "set it on one of them, through node(name=...)"
            )
        for model in models:
            setattr(model, key, value)
