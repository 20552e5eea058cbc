"""The compiler's entry points."""

import os
import tempfile
import warnings
import zipfile
from contextlib import closing
from dataclasses import field, replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import cast

from axfuse.compiler.calibration.samples import Calibration, Preprocess, read_samples
from axfuse.compiler.config import CompilerConfig, amended, checked
from axfuse.compiler.cost.describe import describe
from axfuse.compiler.cost.estimate import Estimate, estimate_of
from axfuse.compiler.cost.timing import Load
from axfuse.compiler.cost.work import Workload
from axfuse.compiler.delegation import delegate, own_compiler
from axfuse.compiler.frontend.importer import SourceModel
from axfuse.compiler.placement import Placement, place
from axfuse.compiler.precision.choice import choices
from axfuse.compiler.precision.widening import tensors_of, widen_weights
from axfuse.compiler.quantizer import quantize_model
from axfuse.compiler.report.summary import Report
from axfuse.compiler.stages import form_stages
from axfuse.ir.errors import CompileError, FormatError
from axfuse.ir.model import Model
from axfuse.ir.support.names import as_text
from axfuse.passes.chip import METIS
from axfuse.runtime.formats import axm
from axfuse.runtime.formats.archive import MANIFEST
from axfuse.runtime.loading import load
from axfuse.runtime.models import CompiledModel


class QuantizedModel(CompiledModel):
    """Callable like the source model, on its target. `compile` writes it to a file."""

    config: CompilerConfig = field(default_factory=CompilerConfig, repr=False, kw_only=True)
    report: Report = field(default_factory=Report, repr=False, kw_only=True)
    placement: Placement | None = field(default=None, repr=False, kw_only=True)

    def explain(self) -> str:
        """What the compile's rules did, and then what fusion did."""
        compiled = [self.placement.explain()] if self.placement else []
        return "\n".join([*compiled, super().explain()])


def build(
    model: SourceModel,
    output: str | os.PathLike[str],
    *,
    calibration: Calibration | None,
    preprocess: Preprocess | None = None,
    config: CompilerConfig | None = None,
) -> Path:
    """Compile `model` to the file `output`, calibrating on each sample after `preprocess`."""
    config, path = checked(config), Path(output)
    if isinstance(model, str | os.PathLike) and Path(model).resolve() == path.resolve():
        raise CompileError(f"{path} is the source model; choose another name for the output")
    _check_writable(path, config)
    return _write(_quantize(model, calibration, preprocess, config).model, path, config)


def quantize(
    model: SourceModel,
    calibration_dataset: Calibration | None,
    config: CompilerConfig | None = None,
    transform_fn: Preprocess | None = None,
) -> QuantizedModel:
    """The first half of `build`."""
    return _quantize(model, calibration_dataset, transform_fn, checked(config))


def compile(
    model: QuantizedModel,
    config: CompilerConfig | None = None,
    output_dir: str | os.PathLike[str] | None = None,
) -> Path:
    """The second half of `build`: write `<output_dir>/<model_name>.axm`.

    `output_dir` is by default the config's.
    """
    if not isinstance(model, QuantizedModel):
        raise CompileError(
            f"compile takes the result of quantize, not {type(model).__name__}; "
            "call quantize first, or build to do both"
        )
    config = amended(model.config, checked(config))
    folder = config.output_dir if output_dir is None else output_dir
    path = Path(folder, f"{config.model_name or Path(model.model.name).name or 'model'}.axm")
    _check_writable(path, config)
    return _write(model.model, path, config)


def check(model: SourceModel, config: CompilerConfig | None = None) -> Placement:
    """Say what would run where, and warn if the chip cannot hold it. It needs no data."""
    placement = place(model, checked(config))
    for problem in Load(_workload(placement), METIS).overflows():
        warnings.warn(f"by our estimate the model doesn't fit the chip: {problem}", stacklevel=2)
    return placement


def estimate(
    model: "SourceModel | CompiledModel",
    config: CompilerConfig | None = None,
    *,
    board: str = "pcie",
) -> Estimate:
    """Frames a second on the chip, and whether it fits, for a source model or a compiled one."""
    config = checked(config)
    if isinstance(model, str | os.PathLike) and Path(model).suffix.lower() == ".axm":
        try:
            model = cast(CompiledModel, load(model))
        except (FormatError, OSError) as error:
            raise CompileError(str(error)) from error
    if isinstance(model, CompiledModel):
        return estimate_of(describe(model.model.graph), board)
    return estimate_of(_workload(place(model, config)), board)


def _workload(placement: Placement) -> Workload:
    """With the 16 bits that the settings fix. Which others "auto" adds depends on data."""
    staged = form_stages(placement.partition.graph)
    wide, _ = choices(placement, staged)
    return describe(widen_weights(staged, wide), tensors_of(wide))


def _quantize(
    source: SourceModel,
    data: Calibration | None,
    preprocess: Preprocess | None,
    config: CompilerConfig,
) -> QuantizedModel:
    backend = own_compiler(config.target)
    if backend and data is None:
        raise CompileError(f"the target {config.target!r} needs calibration samples, not None")
    with closing(read_samples(data, preprocess)) as samples:
        first = cache(lambda: None if data is None else next(samples))
        placement = place(source, config, first)
        stream = None if (sample := first()) is None else chain([sample], samples)
        if backend and stream:
            model, report = delegate(placement, stream, backend, config)
        else:
            placement, model, report = quantize_model(placement, stream)
    if placement.ending:
        model = placement.ending.after(model)
    if not placement.segments:
        warnings.warn(
            "nothing in this model runs on the device; compiler.check says why", stacklevel=3
        )
    if report.warning:
        warnings.warn(report.warning, stacklevel=3)
    return QuantizedModel(
        _stamped(model, config), config=config, report=report, placement=placement
    )


def _stamped(model: Model, config: CompilerConfig) -> Model:
    settings = {
        "target": config.target,
        "aipu_cores_used": config.aipu_cores_used,
        "resources_used": config.resources_used,
    }
    return replace(
        model,
        name=as_text(config.model_name) or model.name,
        metadata={**model.metadata, **config.model_metadata},
        compilation={**model.compilation, **settings},
    )


def _check_writable(path: Path, config: CompilerConfig) -> None:
    """Fail before the long work, and leave nothing behind."""
    if path.exists() and path.is_dir() == config.output_axm_format:
        there, wanted = ("folder", "file") if path.is_dir() else ("file", "folder")
        raise CompileError(
            f"{path} is a {there}, but the output is a {wanted}; choose another name"
        )
    if path.is_dir() and any(path.iterdir()) and not (path / MANIFEST).is_file():
        raise CompileError(f"{path} is a folder of other files; give the output a name of its own")
    if path.is_file() and _is_foreign(path):
        raise CompileError(f"{path} exists and is not a compiled model; end the output in .axm")
    folder = next((parent for parent in path.absolute().parents if parent.exists()), path)
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise _unwritable(path, error) from error


def _is_foreign(file: Path) -> bool:
    """Whether replacing it would destroy something else, such as a model's weights."""
    if file.suffix.lower() == ".axm" or not file.stat().st_size:
        return False
    try:
        with zipfile.ZipFile(file) as archive:
            return MANIFEST not in archive.namelist()
    except (zipfile.BadZipFile, OSError):
        return True


def _write(model: Model, path: Path, config: CompilerConfig) -> Path:
    try:
        axm.write(_stamped(model, config), path, directory=not config.output_axm_format)
    except OSError as error:
        raise _unwritable(path, error) from error
    except FormatError as error:
        raise CompileError(f"cannot write {path}: {error}") from error
    return path


def _unwritable(path: Path, error: OSError) -> CompileError:
    return CompileError(f"cannot write {path}: {error.strerror or error}; choose another place")
