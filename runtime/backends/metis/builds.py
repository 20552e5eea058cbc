"""Compiles a region with the vendor's compiler, and describes the resulting build folder."""

import tempfile
from collections.abc import Mapping, Sequence
from contextlib import chdir
from pathlib import Path
from typing import Any

import numpy as np

from axfuse.ir.dialects.device.boundary import TensorInfo
from axfuse.ir.dialects.device.foreign import Files
from axfuse.ir.graph import Graph
from axfuse.ir.support.threads import process_lock
from axfuse.ir.types import Array
from axfuse.runtime.backends.base import Description
from axfuse.runtime.backends.metis.handover import to_vendor_onnx
from axfuse.runtime.backends.metis.sdk import require, translating_errors, vendor_context
from axfuse.runtime.backends.unpacking import unpacked

ENTRY = "model.json"
_CORE_MEMORY_SHARE = 0.25

_working_folder_lock = process_lock()


def build(
    region: Graph, calibration: Sequence[Sequence[Array]], options: Mapping[str, Any]
) -> Files:
    compiler = require("compiler")
    if options["aipu_cores_used"] != 1:
        raise ValueError(
            "the metis back end runs one frame on one core; compile with aipu_cores_used=1, "
            "and use more cores through core_allocation"
        )
    samples = (x[0] if len(x) == 1 else tuple(x) for x in calibration)
    # The vendor's compiler writes into the working folder, and needs a relative output folder.
    with _working_folder_lock(), tempfile.TemporaryDirectory() as folder, chdir(folder):
        source, output = Path("segment.onnx"), Path("build")
        source.write_bytes(to_vendor_onnx(region).SerializeToString())
        output.mkdir()
        with translating_errors("compile a segment"):
            config = compiler.CompilerConfig(
                model_name=options["model_name"],
                aipu_cores_used=1,
                resources_used=min(options["resources_used"], _CORE_MEMORY_SHARE),
                output_axm_format=False,
            )
            model = compiler.quantize(model=str(source), calibration_dataset=samples, config=config)
            compiler.compile(model=model, config=config, output_dir=output)
        return _collect(output)


def _collect(output: Path) -> Files:
    """The files in the entry file's folder. Those outside it are intermediates."""
    if len(entries := list(output.rglob(ENTRY))) != 1:
        raise RuntimeError(
            f"the Voyager SDK wrote {len(entries)} files called {ENTRY}, and axfuse expects one; "
            "use an SDK release that writes a build folder"
        )
    root = entries[0].parent
    paths = sorted(path for path in root.rglob("*") if path.is_file())
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in paths}


def describe(files: Files) -> Description:
    require("runtime")  # Fail before unpacking.
    folder = unpacked(files)
    with vendor_context("read a compiled segment") as context:
        model = context.load_model(str(folder / ENTRY))
        inputs, outputs = buffers_of(model)
        cuts = model.preamble_graph, model.postamble_graph
    preamble, postamble = (folder / cut if cut else None for cut in cuts)
    return Description(inputs, outputs, preamble, postamble, in_order=True)


def buffers_of(model: Any) -> tuple[list[TensorInfo], list[TensorInfo]]:
    """A vendor model's inputs and outputs, in its own order."""
    return _buffers(model.inputs()), _buffers(model.outputs())


def _buffers(infos: Sequence[Any]) -> list[TensorInfo]:
    """Where names are missing, positions serve, since one build always lists the same order."""
    are_named = len({info.name for info in infos} - {""}) == len(infos)
    return [_buffer(info, info.name if are_named else f"#{i}") for i, info in enumerate(infos)]


def _buffer(info: Any, name: str) -> TensorInfo:
    if np.dtype(info.dtype) != np.int8 or len(info.shape) != 4:
        raise ValueError(f"tensor {name!r} is {info.dtype}{list(info.shape)}, not int8 NHWC")
    padding = tuple((int(before), int(after)) for before, after in info.padding)
    shape = tuple(map(int, info.shape))
    return TensorInfo(name, shape, padding, float(info.scale), int(info.zero_point))
