"""A strict fake of the documented interface of Axelera's Voyager SDK.

It refuses operators that the vendor doesn't list, and keeps neither our tensors' names nor their
order. It pads and scales unlike axfuse, and computes in float between its int8 buffers. Each misuse
fails, and is also recorded in case the failure is swallowed.
"""

import enum
import json
import sys
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper

from support.voyager_operators import refusals

ERRORS = {
    name: type(name, (Exception,), {})
    for name in (
        *("ConnectionError", "DeviceInUse", "IncompatibleDevice", "InternalError"),
        *("InvalidArgument", "InvalidConfiguration", "NotImplemented", "Pending", "UnknownError"),
    )
}
BoardType = enum.Enum("BoardType", "alpha_pcie alpha_m2 pcie m2 devboard sbc unknown", start=0)
_CLOCKS = (100, 200, 400, 600, 700, 800)
_ALLOWED = {
    "clock_profile": _CLOCKS,
    **{f"clock_profile_core_{core}": _CLOCKS for core in range(4)},
    **{f"mvm_utilisation_core_{core}": range(1, 101) for core in range(4)},
}


@dataclass(frozen=True)
class DeviceInfo:
    name: str = "metis-0:3:0"
    subdevice_count: int = 4
    board_type: BoardType = BoardType.m2
    board_controller_board_type: str = "a code name"


@dataclass(frozen=True)
class TensorInfo:
    unpadded_shape: list
    padding: list
    scale: float
    zero_point: int
    name = ""
    dtype = np.int8

    @property
    def shape(self):
        return tuple(n + sum(x) for n, x in zip(self.unpadded_shape, self.padding, strict=True))


@dataclass(frozen=True, kw_only=True)
class CompilerConfig:
    model_name: str = "model"
    aipu_cores_used: int = 1
    resources_used: float = 1.0
    output_axm_format: bool = False


@dataclass
class Voyager:
    """What a test may choose, and then what it may inspect."""

    cuts: bool = False
    """Whether the compiler leaves a preamble and a postamble, without which results are wrong."""
    board_model: str | None = "110m"
    """`None` is for a release that cannot tell."""
    has_core_clocks: bool = True
    polls: float = 1
    """How often a setting reports that it is pending."""
    failure: str = ""
    """The exception that `run` raises."""

    settings: dict = field(default_factory=lambda: {k: max(v) for k, v in _ALLOWED.items()})
    pending: dict = field(default_factory=dict)
    polled: int = 0
    reserved: set = field(default_factory=set)
    contexts: list = field(default_factory=list)
    models: list = field(default_factory=list)
    calibrations: list = field(default_factory=list)
    runs: list = field(default_factory=list)
    """The core of each run, with its MVM utilisation and its clock."""
    misuses: list = field(default_factory=list)

    def require(self, condition, rule):
        if not condition:
            self.misuses.append(rule)
            raise ERRORS["InvalidArgument"](rule)

    def quantize(self, model, calibration_dataset, config, transform_fn=None):
        self.require(isinstance(model, str) and isinstance(config, CompilerConfig), "arguments")
        self.require(iter(calibration_dataset) is calibration_dataset, "it takes an iterator")
        core = onnx.load(model)
        onnx.checker.check_model(core, full_check=True)
        self.require(not (unlisted := refusals(core)), f"not in the vendor's table: {unlisted}")
        self.models.append(onnx.load(model))
        samples = [x if isinstance(x, tuple) else (x,) for x in calibration_dataset]
        declared = [(np.float32, _dims(x)) for x in core.graph.input]
        fit = all([(x.dtype, x.shape) for x in sample] == declared for sample in samples)
        self.require(samples and fit, "samples match the model's inputs")
        self.calibrations.append(samples)
        ends = _cut(core) if self.cuts else {}
        if ends:
            preamble = _session(ends["pre"].SerializeToString())
            samples = [_run(preamble, sample[::-1])[::-1] for sample in samples]
        results = list(map(partial(_run, _session(core.SerializeToString())), samples))
        inputs = map(_describe, core.graph.input, zip(*samples, strict=True))
        outputs = map(_describe, core.graph.output, zip(*results, strict=True))
        return SimpleNamespace(core=core, ends=ends, inputs=list(inputs), outputs=list(outputs))

    def compile(self, model, config, output_dir):
        self.require(not config.output_axm_format, "only a build folder has a model.json")
        self.require(config.resources_used <= config.aipu_cores_used / 4, "a core has 25% of L2")
        self.require(not output_dir.is_absolute(), "an absolute output_dir gives invalid artifacts")
        Path("compiler_config_final.toml").write_text("It litters the working folder.")
        folder = output_dir / "compiled_model"
        (folder / "kernels").mkdir(parents=True)
        (output_dir / "log.txt").write_text("intermediate work")
        (folder / "kernels" / "core.bin").write_bytes(model.core.SerializeToString())
        for name, graph in model.ends.items():
            onnx.save(graph, folder / f"{name}.onnx")
        facts = {"inputs": model.inputs, "outputs": model.outputs, "ends": list(model.ends)}
        (folder / "model.json").write_text(json.dumps(facts))


@contextmanager
def installed(**choices):
    """On leaving, nothing may have been misused, or still be held."""
    sdk = Voyager(**choices)
    runtime = SimpleNamespace(Context=partial(Context, sdk), BoardType=BoardType, **ERRORS)
    compiler = SimpleNamespace(
        quantize=sdk.quantize, compile=sdk.compile, CompilerConfig=CompilerConfig
    )
    if not sdk.has_core_clocks:
        sdk.settings = {key: x for key, x in sdk.settings.items() if "profile_core" not in key}
    device_config = SimpleNamespace(
        board_models=lambda: frozenset(("110m", "113m", "232p")),
        board_model=lambda device: sdk.board_model,
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(
            sys.modules, "axelera.runtime.device_config", sdk.board_model and device_config
        )
        patch.setitem(sys.modules, "axelera.runtime", runtime)
        patch.setitem(sys.modules, "axelera.compiler", compiler)
        yield sdk
    assert not sdk.misuses and not sdk.reserved and not sdk.contexts


class _Object:
    def __init__(self, sdk, parent=None):
        self._sdk, self._children, self._live = sdk, [], True
        if parent:
            parent._check()
            parent._children.append(self)

    def _check(self):
        self._sdk.require(self._live, f"a {type(self).__name__} is used after its release")

    def release(self):
        self._check()
        for child in self._children:
            if child._live:
                child.release()
        self._live = False


class Context(_Object):
    def __init__(self, sdk):
        super().__init__(sdk)
        sdk.contexts.append(self)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.release()

    def release(self):
        super().release()
        self._sdk.contexts.remove(self)

    def list_devices(self):
        self._check()
        return [DeviceInfo()]

    def _check_device(self, device):
        self._sdk.require(device in self.list_devices(), "a device comes from list_devices")

    def load_model(self, path):
        return Model(self, Path(path))

    def device_connect(self, device=None, num_sub_devices=1):
        self._sdk.require(device in (None, 0, DeviceInfo().name, DeviceInfo()), "no such device")
        free = sorted({0, 1, 2, 3} - self._sdk.reserved)
        if len(free) < num_sub_devices:
            raise ERRORS["DeviceInUse"]("the cores are reserved")
        return Connection(self, free[:num_sub_devices])

    def configure_device(self, device, **settings):
        self._check_device(device)
        self._sdk.require(not self._sdk.pending, "a setting is still pending")
        for key, value in settings.items():
            self._sdk.require(key in self._sdk.settings and type(value) is int, f"{key}={value!r}")
            if value not in _ALLOWED[key]:
                raise ERRORS["InvalidConfiguration"](f"{key} cannot be {value}")
        self._sdk.pending, self._sdk.polled = settings, 0
        return self.device_ready(device)

    def device_ready(self, device):
        self._check_device(device)
        sdk = self._sdk
        sdk.polled += 1
        if sdk.polled > sdk.polls:
            sdk.settings, sdk.pending = sdk.settings | sdk.pending, {}
        return not sdk.pending

    def read_device_configuration(self, device):
        self._check_device(device)
        return {key: str(value) for key, value in self._sdk.settings.items()}


class Model(_Object):
    def __init__(self, context, path):
        super().__init__(context._sdk, context)
        self._sdk.require(path.name == "model.json", "a model is loaded by its model.json")
        self._context, self._facts = context, json.loads(path.read_text())
        self._core = (path.parent / "kernels" / "core.bin").read_bytes()
        self.preamble_graph, self.postamble_graph = (
            f"{end}.onnx" if end in self._facts["ends"] else "" for end in ("pre", "post")
        )

    def _infos(self, key):
        self._check()
        return [TensorInfo(**facts) for facts in reversed(self._facts[key])]

    def inputs(self):
        return self._infos("inputs")

    def outputs(self):
        return self._infos("outputs")


class Connection(_Object):
    def __init__(self, context, cores):
        super().__init__(context._sdk, context)
        self._context, self._cores = context, cores
        self._sdk.reserved.update(cores)

    def release(self):
        super().release()
        self._sdk.reserved.difference_update(self._cores)

    def load_model_instance(self, model, *, num_sub_devices=0, aipu_cores=0):
        batch = model.inputs()[0].shape[0]
        self._sdk.require(model._context is self._context, "the model is another context's")
        self._sdk.require(num_sub_devices == aipu_cores == batch == len(self._cores), "cores")
        return ModelInstance(self, model)


class ModelInstance(_Object):
    def __init__(self, connection, model):
        super().__init__(connection._sdk, connection)
        self._core, self._model, self._session = connection._cores[0], model, _session(model._core)
        self._threads = set()

    def run(self, inputs, outputs):
        self._check()
        self._threads.add(threading.current_thread())
        self._sdk.require(len(self._threads) == 1, "an instance is for one thread only")
        sdk, reads, writes = self._sdk, self._model.inputs(), self._model.outputs()
        for buffers, infos in ((inputs, reads), (outputs, writes)):
            given = [(x.dtype, x.shape, x.flags.c_contiguous) for x in buffers]
            fit = given == [(np.int8, info.shape, True) for info in infos]
            sdk.require(type(buffers) is list and fit, "buffers are a list of padded int8 arrays")
        if sdk.failure:
            raise ERRORS[sdk.failure]("the board says no")
        clock = f"clock_profile_core_{self._core}" if sdk.has_core_clocks else "clock_profile"
        keys = (f"mvm_utilisation_core_{self._core}", clock)
        sdk.require(sdk.pending.keys().isdisjoint(keys), "a run began under a pending setting")
        sdk.runs.append((self._core, *map(sdk.settings.get, keys)))
        floats = list(map(self._take, inputs, reads))
        results = _run(self._session, floats[::-1])[::-1]
        for buffer, info, y in zip(outputs, writes, results, strict=True):
            codes = np.rint(y.transpose(0, 2, 3, 1) / info.scale + info.zero_point).clip(-128, 127)
            buffer[...] = np.pad(codes, info.padding, constant_values=127)  # It may hold anything.

    def _take(self, buffer, info):
        codes = buffer[tuple(slice(before, -after or None) for before, after in info.padding)]
        padded = np.pad(codes, info.padding, constant_values=info.zero_point)
        self._sdk.require(np.array_equal(padded, buffer), "padding holds the zero point")
        real = (codes.astype(np.float32) - info.zero_point) * np.float32(info.scale)
        buffer[...] = 99  # Inputs may be modified in place.
        return real.transpose(0, 3, 1, 2)


def _dims(declared):
    return tuple(x.dim_value for x in declared.type.tensor_type.shape.dim)


def _describe(declared, tensors):
    batch, channels, height, width = _dims(declared)
    low, high = min(0, float(np.min(tensors))), max(1e-3, float(np.max(tensors)))
    scale = (high - low) / 247
    return {
        "unpadded_shape": [batch, height, width, channels],
        "padding": [(0, 0), (2, 1), (3, 6), (1, 2 + -channels % 5)],
        "scale": scale,
        "zero_point": round(-124 - low / scale),
    }


def _cut(core):
    """The core comes to take and give halves, and loses the crops and pads at its ends.

    The two files list their tensors in the order of the core's buffers, under names of their own.
    """
    graph = onnx.shape_inference.infer_shapes(core).graph
    types = {x.name: x.type for x in (*graph.input, *graph.value_info, *graph.output)}
    factors = [("half", 0.5), ("twice", 2)]
    graph.initializer.extend(numpy_helper.from_array(np.float32(x), name) for name, x in factors)
    inputs, outputs = ([x.name for x in side] for side in (graph.input, graph.output))
    reads = [name for node in graph.node for name in node.input]
    crops = {x.input[0]: x for x in graph.node if x.op_type == "Slice"}
    crops = {x: crops[x] for x in inputs if x in crops and reads.count(x) == 1}
    pads = {x.output[0]: x for x in graph.node if x.op_type == "Pad"}
    pads = {y: pads[y] for y in outputs if y in pads and y not in reads}
    firsts = [crops[x].output[0] if x in crops else x for x in inputs]
    lasts = [pads[y].input[0] if y in pads else y for y in outputs]
    entering, leaving = [f"{x}_enters" for x in firsts], [f"{y}_leaves" for y in lasts]
    types |= zip((*entering, *leaving), map(types.get, (*firsts, *lasts)), strict=True)

    def scaling(sources, factor, results):
        pairs = zip(sources, results, strict=True)
        return [helper.make_node("Mul", [x, factor], [y]) for x, y in pairs]

    def model(sources, nodes, results):
        ends = ([helper.make_value_info(x, types[x]) for x in side] for side in (sources, results))
        constants = [x for x in graph.initializer if any(x.name in node.input for node in nodes)]
        part = helper.make_graph(nodes, "part", *ends, constants)
        return helper.make_model(part, opset_imports=core.opset_import, ir_version=core.ir_version)

    gone = {node.output[0] for node in (*crops.values(), *pads.values())}
    kept = [node for node in graph.node if node.output[0] not in gone]
    nodes = [*scaling(entering, "twice", firsts), *kept, *scaling(lasts, "half", leaving)]
    core.CopyFrom(model(entering, nodes, leaving))
    before = [*crops.values(), *scaling(firsts, "half", entering)]
    after = [*scaling(leaving, "twice", lasts), *pads.values()]
    return {
        "pre": model(inputs[::-1], before, entering[::-1]),
        "post": model(leaving[::-1], after, outputs[::-1]),
    }


def _session(content):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    return onnxruntime.InferenceSession(content, options)


def _run(session, inputs):
    return session.run(None, dict(zip((x.name for x in session.get_inputs()), inputs, strict=True)))
