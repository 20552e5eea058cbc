"""Files of random device programs, changed as by a forger who keeps the rest of them consistent.

Checksums, offsets and boundaries would refuse nearly any blind change. Here they are made right
again, so that only the layers' own checks stand between the file and generated code.
"""

import copy
import io
import json
from contextlib import suppress
from unittest.mock import patch

import numpy as np

from axfuse.ir.dialects.device.boundary import add_segment
from axfuse.ir.dialects.device.indexing import Constant
from axfuse.ir.graph import Builder
from axfuse.ir.model import Model
from axfuse.runtime import FormatError
from axfuse.runtime.formats import axm
from axfuse.runtime.formats import program as programs
from support.files import forged, parts_of, zipped
from support.mutations import FLOATS, NUMBERS, damage, mutate, pick, slots_of
from support.programs import CHANNEL_COUNTS, NO_PADDING, RandomProgram, codes, segment_of
from support.tokens import TokenProgram

MANIFEST, PROGRAM, WEIGHTS = "manifest.toml", "step0.json", "step0.bin"
KINDS = (*TokenProgram.KINDS, *RandomProgram.KINDS)

_SIZES = (1, 2, 3, 7, 15, 16, 17, 31, 64, 65, 97, 257, 1025)
_LARGEST_ARRAY = 2**20


def original(rng, kind):
    """The parts of a sound file with this kind of layer, and at times a second one."""
    program = TokenProgram(rng, pick(rng, (1, 1, 2)), (np.int8, np.int16))
    program.tensor(*rng.integers(1, 10, 2).tolist(), pick(rng, CHANNEL_COUNTS[:12]))
    for name in (kind, pick(rng, KINDS))[: pick(rng, (1, 1, 2))]:
        x = program.values[-1]
        getattr(program, name)(x, x.type.dims[1:])
    if rng.random() < 0.15:  # It reads nothing, so no other layer checks its sizes.
        program.add(Constant(codes(rng, (2, 3, 5), program.dtype()), program.batch))
    read = {value for node in program.builder.nodes for value in node.inputs}
    segment = segment_of(program.builder, [x for x in program.values if x not in read], rng)
    builder = Builder()
    inputs = [builder.input(x.float_type, f"x{i}") for i, x in enumerate(segment.inputs)]
    graph = builder.finish(*add_segment(builder, segment, inputs))
    model = Model(graph, tuple(f"y{i}" for i in range(len(graph.outputs))))
    return parts_of(io.BytesIO(zipped(axm.encode(model).items())))


def mutant(rng, parts):
    """What was changed, and the file."""
    parts = copy.deepcopy(parts)
    if (chance := rng.random()) < 0.05:
        return "bytes", damage(rng, forged(parts))
    if chance < 0.1:
        parts[WEIGHTS] = bytearray(damage(rng, parts[WEIGHTS]))
        return "weights", forged(parts)
    if chance < 0.2:
        mutate(rng, parts[pick(rng, (PROGRAM, PROGRAM, MANIFEST))])
        return "entry", forged(parts)
    change = pick(rng, (mutate, renumber, renumber, revalue, reshape, resize, retype, rewire))
    _lift_arrays(parts[PROGRAM], parts[WEIGHTS])
    change(rng, parts[PROGRAM])
    if rng.random() < 0.2:
        mutate(rng, parts[PROGRAM])
    if rng.random() < 0.7:
        with suppress(FormatError):
            _refit_outputs(parts[PROGRAM])
    parts[WEIGHTS] = _store_arrays(parts[PROGRAM])
    with suppress(KeyError, TypeError, ValueError):  # The buffers themselves make no sense.
        parts[MANIFEST] |= _boundary(parts[PROGRAM], parts[MANIFEST]["steps"][0])
    return change.__name__, forged(parts)


def renumber(rng, program):
    """One of a layer's own numbers, such as a stride or its groups, goes to an edge or near by."""
    own = [
        {k: x for k, x in y.items() if k not in ("inputs", "formula")} for y in program["layers"]
    ]
    numbers = [(x, key) for x, key in slots_of(own) if type(x[key]) in (int, float)]
    holder, key = pick(rng, numbers or [(program["inputs"][0]["padding"][1], 0)])
    edges = FLOATS if isinstance(holder[key], float) else (*NUMBERS, 2**20)
    holder[key] = pick(rng, pick(rng, (edges, _SIZES)))
    for layer, changed in zip(program["layers"], own, strict=True):
        layer |= changed


def revalue(rng, program):
    """One element of an array, or all of them, go to an edge."""
    holder, key = pick(rng, _arrays(program))
    array = holder[key]
    if array.dtype.kind == "f":
        edges = [*FLOATS, -3e38, -np.inf, 2.0**120]
    else:
        limits = np.iinfo(array.dtype)
        edges = [limits.min, limits.min + 1, limits.max, -2, -1, 0, int(array.max()) + 1]
    with np.errstate(over="ignore"):
        edge = np.array(pick(rng, edges)).astype(array.dtype)
    array.flat[pick(rng, (slice(None), -1, rng.integers(array.size)))] = edge


def reshape(rng, program):
    """One array gains or loses an axis, or elements along one."""
    holder, key = pick(rng, _arrays(program))
    array = holder[key]
    shape, axis = list(array.shape), rng.integers(array.ndim)
    size = shape[axis]
    shape[axis : axis + 1] = pick(rng, ([], [1], [1, size], [size - 1], [size + 1], [2 * size]))
    holder[key] = np.resize(array, shape)


def resize(rng, program):
    """An input's size becomes another, nearly everywhere that it stands."""
    buffer, axis = pick(rng, program["inputs"]), rng.integers(4)
    old = buffer["shape"][axis] - sum(buffer["padding"][axis])
    new = pick(rng, pick(rng, (_SIZES, _SIZES, (old + 1, 2 * old), NUMBERS[5:-1])))
    share = pick(rng, (1, 1, 0.7))
    for x in (*program["inputs"], *program["outputs"]):
        if x["shape"][axis] - sum(x["padding"][axis]) == old and rng.random() < share:
            x["shape"][axis] += new - old
    for layer in program["layers"]:
        layer |= {
            key: new
            for key, x in layer.items()
            if type(x) is int and x == old and rng.random() < 0.5
        }
    for holder, key in _arrays(program):
        shape = [new if size == old > 1 else size for size in holder[key].shape]
        if np.prod(shape, dtype=float) < _LARGEST_ARRAY and rng.random() < share:
            holder[key] = np.resize(holder[key], shape)


def retype(rng, program):
    """Some or all buffers, formulas and arrays of codes get one width."""
    name, share = pick(rng, ("int8", "int16")), pick(rng, (1, 1, 0.5, 0.2))
    formulas = [holder[key] for holder, key in slots_of(program) if key == "formula"]
    for x in (*program["inputs"], *program["outputs"], *formulas):
        if rng.random() < share:
            x["dtype"] = name
    for holder, key in _arrays(program):
        array = holder[key]
        if array.dtype.kind == "i" and rng.random() < share:
            sums = np.int32 if name == "int8" else np.int64
            dtype = name if array.itemsize < 4 else sums if key == "bias" else array.dtype
            holder[key] = array.astype(dtype)


def rewire(rng, program):
    """A layer reads other tensors, or a tensor becomes a further result, or is dropped as one."""
    inputs, layers = program["inputs"], program["layers"]
    if rng.random() < 0.5:
        read = pick(rng, layers)["inputs"]
        start = rng.integers(len(read) + 1)
        others = rng.integers(len(inputs) + len(layers), size=rng.integers(3)).tolist()
        read[start : start + rng.integers(2)] = others
    elif rng.random() < 0.5:
        program["results"].append(number := int(rng.integers(len(inputs))))
        program["outputs"].append(copy.deepcopy(inputs[number]))
    elif rng.random() < 0.5:
        program["results"][-1] = number = int(rng.integers(len(inputs)))
        program["outputs"][-1] = copy.deepcopy(inputs[number])
    else:
        program["results"].pop(), program["outputs"].pop()


def _arrays(program):
    return [(x, key) for x, key in slots_of(program) if isinstance(x[key], np.ndarray)]


def _lift_arrays(program, weights):
    for holder, key in slots_of(program):
        if isinstance(x := holder[key], dict) and "offset" in x:
            array = np.frombuffer(weights, x["dtype"], np.prod(x["shape"]), x["offset"])
            holder[key] = array.reshape(x["shape"]).copy()


def _store_arrays(program):
    weights = bytearray()
    for holder, key in _arrays(program):
        array = holder[key]
        weights += bytes(-len(weights) % 4)
        holder[key] = {"dtype": array.dtype.name, "shape": array.shape, "offset": len(weights)}
        weights += array.tobytes()
    return weights


def _refit_outputs(program):
    """The output buffers become whatever the changed layers give."""
    trial = copy.deepcopy(program) | {"outputs": []}
    weights = _store_arrays(trial)
    with patch.object(programs, "DeviceSegment", lambda graph, *_, name: graph):
        graph = programs.decode(json.dumps(trial).encode(), bytes(weights), PROGRAM, "")
    plain = {"name": "y", "padding": NO_PADDING, "scale": 1.0, "zero_point": 0}
    types = (value.type for value in graph.outputs)
    program["outputs"] = [plain | {"shape": x.dims, "dtype": x.dtype.name} for x in types]


def _boundary(program, step):
    """The manifest's entries that must agree with the program's buffers."""
    inputs = []
    for number, buffer in enumerate(program["inputs"]):
        pairs = zip(buffer["shape"], buffer["padding"], strict=True)
        batch, height, width, channels = (int(size) - int(sum(pads)) for size, pads in pairs)
        shape = [batch, channels, height, width]
        inputs.append({"name": f"x{number}", "dtype": "float32", "shape": shape})
    results = list(range(len(inputs), len(inputs) + len(program["outputs"])))
    return {
        "inputs": inputs,
        "steps": [step | {"inputs": list(range(len(inputs)))}],
        "results": results,
        "output_names": [f"y{number}" for number in results],
    }
