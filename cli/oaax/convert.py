"""`axfuse oaax convert`."""

import json
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from axfuse import compiler
from axfuse.cli.oaax.bundle import Bundle, open_bundle
from axfuse.cli.oaax.manifest import describe
from axfuse.cli.options import Plugin
from axfuse.cli.source import editing
from axfuse.compiler.api import QuantizedModel
from axfuse.compiler.frontend.importer import open_source
from axfuse.passes.partition import gather_host_nodes
from axfuse.runtime.formats.archive import write_file

MODEL, MANIFEST = "model.oaax", "oaax-manifest.json"
LOG = "conversion-log.json"
"""The standard also allows logs.json, but not after a failure."""

_SCALES = {
    "calibration": "Calibrated on {samples} sample(s)",
    "model": "No calibration data: the model's own QDQ scales are used",
    "none": "No calibration data and no QDQ scales: the whole model stays in float on the host. "
    "To use the accelerator, convert a ZIP of the model and some typical inputs",
}


class _Log(list[dict[str, Any]]):
    def say(self, message: str, data: dict[str, Any] | None = None) -> None:
        self.append({"Message": message} | ({"Data": data} if data else {}))

    @contextmanager
    def recording_warnings(self) -> Iterator[None]:
        def record(message: Warning | str, *_: Any, **__: Any) -> None:
            self.say(f"Warning: {message}")
            print(f"axfuse: warning: {message}", file=sys.stderr)

        with warnings.catch_warnings(action="default", category=UserWarning):
            warnings.showwarning = record
            yield


def convert(
    source: Annotated[
        Path,
        typer.Argument(
            metavar="INPUT",
            readable=False,  # Whatever is wrong with it must reach the log.
            help="An .onnx, or a .zip that adds calibration data and a TOML config.",
        ),
    ],
    output_dir: Annotated[Path, typer.Argument(help="Gets the model, its manifest and the log.")],
    plugin: Plugin = None,
) -> None:
    """Convert an ONNX model for the OAAX runtime."""
    model, manifest, log_file = outputs = [output_dir / name for name in (MODEL, MANIFEST, LOG)]
    if os.path.realpath(source) in map(os.path.realpath, outputs):
        raise ValueError(f"{source} would be overwritten; choose another output folder")
    log = _Log()
    log.say(f"Converting {source.name}")
    try:
        _prepare(output_dir, outputs)
        with log.recording_warnings():
            content, description = _converted(source, log, plugin)
        _publish(manifest, _as_json(description))
        _publish(model, content)
        names = {"MIME type": "application/zip", "Output file name": MODEL, "Logs file name": LOG}
        _publish(log_file, _as_json([*log, {"Message": "Conversion succeeded", "Data": names}]))
    except BaseException as error:
        log.say("Conversion failed", {"Error": str(error) or repr(error), "Logs file name": LOG})
        for path in (model, manifest):
            with suppress(OSError):
                path.unlink()
        with suppress(OSError):  # The first error is the one to report.
            _publish(log_file, _as_json(log))
        raise
    print(f"wrote {model} ({description['precision']}). {log[-1]['Message']}")


def _prepare(folder: Path, outputs: list[Path]) -> None:
    """Deletes earlier results, so that they cannot pass for those of a run that was killed."""
    try:
        for parent in reversed([folder, *folder.parents]):
            if not parent.exists():
                parent.mkdir(exist_ok=True)
                _add_permissions(parent, 0o055)
        tempfile.TemporaryFile(dir=folder).close()
        for path in outputs:
            path.unlink(missing_ok=True)
    except OSError as error:
        raise OSError(
            f"cannot write to {folder}: {error.strerror}; choose another output folder"
        ) from error


def _converted(
    source: Path, log: _Log, plugins: Sequence[str] | None
) -> tuple[bytes, dict[str, Any]]:
    with tempfile.TemporaryDirectory() as scratch:
        unpacked = Path(scratch, "unpacked")
        try:
            bundle = open_bundle(source, unpacked)
            edits = editing(plugins)
            config = replace(bundle.config, passes=edits.passes)
            bundle = replace(bundle, model=open_source(bundle.model, edits).proto, config=config)
            quantized, scales = _quantized(bundle)
            description = describe(bundle.model, quantized.model, MODEL, scales)
            content = compiler.compile(quantized, output_dir=scratch).read_bytes()
        except ValueError as error:  # Name the ZIP's members, not their unpacked copies.
            raise ValueError(str(error).replace(str(unpacked), str(source))) from error
    ranges = quantized.report.input_ranges
    log.say(
        _SCALES[scales].format(samples=len(bundle.samples)),
        {"Precision": description["precision"], "Input ranges": dict(ranges)},
    )
    return content, description


def _quantized(bundle: Bundle) -> tuple[QuantizedModel, str]:
    """The model, and where its scales come from."""
    config = bundle.config
    if bundle.samples:
        calibrated = compiler.quantize(bundle.model, bundle.samples, config, bundle.preprocess)
        return calibrated, "calibration"
    placement = compiler.check(bundle.model, config)
    if placement.prequantized:
        return compiler.quantize(bundle.model, None, config), "model"
    graph = placement.model.graph
    on_host = gather_host_nodes(graph.between(graph.inputs, graph.outputs), device=set())
    return QuantizedModel(replace(placement.model, graph=on_host), config=config), "none"


def _as_json(data: object) -> bytes:
    return f"{json.dumps(data, indent=2)}\n".encode()


def _publish(path: Path, content: bytes) -> None:
    write_file(path, content)
    _add_permissions(path, 0o044)


def _add_permissions(path: Path, permissions: int) -> None:
    """A container's user is seldom the one who collects its results."""
    with suppress(OSError):  # Some file systems have no permissions.
        path.chmod(path.stat().st_mode | permissions)
