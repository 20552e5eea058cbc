"""From a module, a program or a .pt2 to a program for inference, with fixed shapes."""

import copy
import inspect
from collections.abc import Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import torch

from axfuse.compiler.calibration.samples import Sample
from axfuse.compiler.frontend.pytorch.modes import check_for_inference
from axfuse.ir.dialects.onnx.reader import fixed_shape, with_shapes
from axfuse.ir.dialects.pipeline.signature import Signature
from axfuse.ir.errors import CompileError, FormatError
from axfuse.ir.types import UNKNOWN, Array, TensorType
from axfuse.runtime.models.pt2 import arguments, load_program, signature_of


def capture(
    source: Any,
    shapes: Mapping[str, Sequence[int]],
    example: Sample | None,
    pins: Mapping[str, Array],
) -> Any:
    """The example lacks the pinned inputs. They stay inputs here, and are pinned in ONNX."""
    if isinstance(source, torch.nn.Module):
        program = _from_module(source, shapes, example, pins)
    else:
        program = _read(Path(source)) if isinstance(source, str | PathLike) else source
    check_for_inference(program)
    return _with_fixed_shapes(program, shapes, example, pins)


def export(module: Any, args: Sequence[Any], kwargs: Mapping[str, Any] = {}) -> Any:
    try:
        return torch.export.export(module, tuple(args), dict(kwargs), strict=False)
    except Exception as error:  # PyTorch's errors share no narrower base class.
        tensors = filter(torch.is_tensor, (*args, *kwargs.values()))
        raise CompileError(
            f"torch.export fails on inputs of shape {[tuple(x.shape) for x in tensors]}: "
            f"{first_line(error)}; check the shapes and dtypes, and that no Python control flow "
            "depends on a tensor's values"
        ) from error


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


def _read(path: Path) -> Any:
    try:
        return load_program(path.read_bytes())
    except FormatError as error:
        raise CompileError(f"cannot load {path}: {error}") from error


def _from_module(
    module: Any,
    shapes: Mapping[str, Sequence[int]],
    sample: Sample | None,
    pins: Mapping[str, Array],
) -> Any:
    # Tensors that hooks derive from the weights refuse a deep copy.
    held = (x for part in module.modules() for x in vars(part).values() if torch.is_tensor(x))
    module = copy.deepcopy(module, {id(x): x.detach().clone() for x in held}).cpu()
    with suppress(NotImplementedError):  # The module of an exported program has no modes.
        module.eval()
    *likelier, last = _readings(module, _examples(module, shapes, sample, pins), {**shapes, **pins})
    for inputs in likelier:
        with suppress(CompileError):
            return _call(module, inputs)
    return _call(module, last)


def _examples(
    module: Any,
    shapes: Mapping[str, Sequence[int]],
    sample: Sample | None,
    pins: Mapping[str, Array],
) -> dict[str, Array]:
    """An array for each argument of `forward` that is given, in its order."""
    parameters = inspect.signature(module.forward).parameters.values()
    named = [x for x in parameters if x.kind not in (x.VAR_POSITIONAL, x.VAR_KEYWORD)]
    names, arrays = [x.name for x in named], {}
    if sample is not None:
        data = sample.data
        count = len(data) if isinstance(data, tuple | list) else 1
        spare = (f"args_{i}" for i in range(count))
        free = [name for name in (*names, *spare) if name not in pins]
        given = list(data) if isinstance(data, Mapping) else free[:count]
        arrays = dict(
            zip(given, sample.bind(Signature(given, [UNKNOWN] * len(given))), strict=True)
        )
    # Python's floats are doubles, which no module's weights are.
    arrays |= {
        k: np.array(x, np.float32 if x.dtype.kind == "f" else None)
        for k, x in pins.items()
        if k in names
    }
    with_shapes(dict.fromkeys((*names, *arrays), UNKNOWN), shapes)  # Refuses a misspelt name.
    for name, shape in shapes.items():
        arrays[name] = np.zeros(shape, arrays[name].dtype if name in arrays else np.float32)
    missing = [x.name for x in named if x.default is x.empty and x.name not in arrays]
    if missing or not arrays:
        raise CompileError(
            f"a module needs an example of its input {(missing or names or ['args_0'])[0]!r}; "
            "set input_shapes or sample_inputs, or give the result of torch.export.export"
        )
    return {name: arrays[name] for name in (*names, *arrays) if name in arrays}


def _readings(
    module: Any, arrays: dict[str, Array], exact: Mapping[str, Any]
) -> list[dict[str, Array]]:
    """A sample may lack its batch axis, and a 2-D convolution would run without it."""
    convolves = any(isinstance(part, torch.nn.Conv2d) for part in module.modules())
    free = {name: x for name, x in arrays.items() if name not in exact}
    if not free:
        return [arrays]
    batched = arrays | {name: x[None] for name, x in free.items()}
    images = arrays | {name: x[None] for name, x in free.items() if x.ndim == 3}
    if convolves and any(x.ndim == 3 for x in free.values()):
        return [images, batched, arrays]
    return [arrays, batched, arrays]  # The last one's error is the one to show.


def _call(module: Any, arrays: Mapping[str, Array]) -> Any:
    """By position as far as the arguments allow, and then by name."""
    parameters = inspect.signature(module.forward).parameters.values()
    kwargs, args = {name: torch.from_numpy(x) for name, x in arrays.items()}, []
    for parameter in parameters:
        if parameter.kind == parameter.VAR_POSITIONAL:
            args += [kwargs.pop(name) for name in list(kwargs) if name.startswith("args_")]
        if parameter.name not in kwargs or parameter.kind == parameter.KEYWORD_ONLY:
            break
        args.append(kwargs.pop(parameter.name))
    return export(module, args, kwargs)


def _with_fixed_shapes(
    program: Any,
    shapes: Mapping[str, Sequence[int]],
    sample: Sample | None,
    pins: Mapping[str, Array],
) -> Any:
    declared = signature_of(program)
    inputs = dict(zip(declared.names, declared.types, strict=True))
    for name, x in inputs.items():
        if x.dtype is None or x.dtype.kind == "c":
            raise CompileError(
                f"input {name!r} is not a real tensor of a dtype that NumPy has; export the model "
                "with float32 inputs, two of them for a complex one"
            )
    types = with_shapes(inputs, shapes)
    if all(x.is_static for x in declared.types):
        return program
    free = {name: x for name, x in types.items() if name not in pins}
    if sample is not None and not all(x.is_static for x in free.values()):
        bound = sample.bind(Signature(list(free), list(free.values())))
        types |= zip(free, map(TensorType.of, bound), strict=True)
    types |= {
        k: x.with_shape(pins[k].shape) for k, x in types.items() if k in pins and not x.is_static
    }
    zeros = map(torch.from_numpy, map(_zeros, types, types.values()))
    return export(program.module(), *arguments(program, zeros))


def _zeros(name: str, type: TensorType) -> Array:
    return np.zeros(fixed_shape(name, type), type.dtype)
