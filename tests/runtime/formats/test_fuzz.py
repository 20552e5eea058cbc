"""Whatever is done to a file, it is refused with a FormatError or it runs correctly.

AXFUSE_FUZZ=2000 runs that many fresh random cases of each test, and not the seeded few.
"""

import json
import os

import numpy as np
import pytest
from google.protobuf.message import Message
from hypothesis import event, given, settings
from hypothesis import strategies as st
from onnx import AttributeProto, NodeProto

from axfuse.ir.dialects.onnx.protos import messages
from axfuse.ir.interpreter import evaluate
from axfuse.runtime import FormatError, op
from axfuse.runtime.formats import program
from support import programs
from support.files import AXE, AXM, AXM_2, DATA, forged, members_of, parts_of, zipped
from support.forged_programs import mutant
from support.isas import BEST, assert_exact
from support.mutations import FLOATS, NUMBERS, damage, mutate, pick
from support.tokens import TokenProgram

CASES = int(os.environ.get("AXFUSE_FUZZ", 0))
SEEDED = 60
fuzzing = settings(max_examples=CASES or SEEDED, derandomize=not CASES)
pytestmark = pytest.mark.filterwarnings("ignore")

QUICK_TO_RUN = 2**20
ONNX_WORDS = [
    *("", "input0", "output0", "constant0", "com.microsoft", "Add", "Cast", "Concat", "Conv"),
    *("ConstantOfShape", "Expand", "Gather", "If", "Loop", "MatMul", "MaxPool", "Pad", "Range"),
    *("Relu", "Resize", "Shape", "Slice", "Split", "Tile", "TopK", "Transpose", "axis", "perm"),
]
# Hypothesis mixes in the constants of imported modules, so the few are a range that it exhausts.
SEEDS = st.integers(0, 2**64 if CASES else SEEDED - 1).map(np.random.default_rng)


@pytest.fixture(scope="module")
def load(tmp_path_factory):
    path = tmp_path_factory.mktemp("fuzz") / "file"

    def attempt(content):
        path.write_bytes(content)
        try:
            loaded = op.load(path)
        except FormatError:
            return event("refused")
        event("loaded")
        return loaded

    return attempt


def mutate_onnx(rng, model):
    message = pick(rng, [x for x in messages(model) if x.ListFields()])
    field, old = pick(rng, message.ListFields())
    is_list = not isinstance(old, Message | int | float | str | bytes)
    if isinstance(message, NodeProto) and rng.random() < 0.2:
        name = pick(rng, ("axis", "to", "kernel_shape", "alpha"))
        message.attribute.add(name=name, type=AttributeProto.INT, i=pick(rng, NUMBERS))
    elif field.message_type or rng.random() < 0.1:
        old.extend(old[:1]) if is_list and rng.random() < 0.5 else message.ClearField(field.name)
    elif isinstance(old, bytes):
        setattr(message, field.name, damage(rng, old))
    else:
        choices = {int: NUMBERS, float: FLOATS, str: ONNX_WORDS}[type(old[0] if is_list else old)]
        try:
            new = pick(rng, choices)
            old.insert(0, new) if is_list else setattr(message, field.name, new)
        except ValueError:  # The field cannot hold it.
            message.ClearField(field.name)


def forge(rng, path, suffixes):
    parts = parts_of(path)
    name = pick(rng, [name for name in parts if name.endswith(suffixes)])
    for _ in range(pick(rng, (1, 1, 1, 2, 3))):
        if isinstance(part := parts[name], bytearray):
            part[:] = damage(rng, part)
        else:
            (mutate if isinstance(part, dict) else mutate_onnx)(rng, part)
    return forged(parts)


def assert_runs_like_the_reference(loaded):
    graph = loaded.model.graph
    types = [value.type for value in (*graph.inputs, *graph.producers)]
    if any(type.is_static and type.size > QUICK_TO_RUN for type in types):
        return event("too large to run quickly")
    rng = np.random.default_rng(0)
    inputs = [rng.random(x.type.dims).astype(x.type.dtype) for x in graph.inputs]
    try:
        expected = evaluate(graph, *inputs)
    except Exception as error:
        # Some faults lie in the numbers, such as an axis that is an operand, or NaN.
        if "holds NaN" not in str(error) and "while running" not in str(error):
            raise
        with pytest.raises(type(error)):
            loaded(*inputs)
        return event("a host node objects to its operands")
    for pipeline in (loaded, loaded.optimized()):
        results = pipeline(*inputs)
        np.testing.assert_equal(list(results) if len(expected) > 1 else [results], expected)


@pytest.mark.parametrize("path", [AXM, AXE], ids=["axm", "axe"])
@fuzzing
@given(rng=SEEDS)
def test_damage_is_refused_or_changes_nothing(load, path, rng):
    x = next(iter(np.load(path.with_suffix(".npz")).values()))
    if loaded := load(damage(rng, zipped(members_of(path).items(), pick(rng, (0, 8))))):
        np.testing.assert_equal(loaded(x), op.load(path)(x))


@pytest.mark.parametrize(
    ("path", "suffixes"),
    [*((AXM, x) for x in (".toml", ".json", ".bin", ".onnx")), (AXM_2, ".json"), (AXM_2, ".bin")],
    ids=lambda x: getattr(x, "stem", x),
)
@fuzzing
@given(rng=SEEDS)
def test_a_forged_model_is_refused_or_runs(load, path, suffixes, rng):
    if loaded := load(forge(rng, path, suffixes)):
        assert_runs_like_the_reference(loaded)


@fuzzing
@given(rng=SEEDS)
def test_forged_layers_for_tokens_are_refused_or_stay_in_their_buffers(rng):
    maker, size = TokenProgram(rng, 1, (np.int8, np.int16)), (2, 5, 12)
    getattr(maker, pick(rng, TokenProgram.KINDS))(maker.tensor(*size), size)
    text, weights = program.encode(programs.segment_of(maker.builder, maker.values[-1:], rng))
    for _ in range(8):
        parsed, arrays = json.loads(text), bytearray(weights)
        if rng.random() < 0.7:
            mutate(rng, pick(rng, (parsed, parsed["layers"][-1])))
        else:
            arrays[rng.integers(len(arrays))] = pick(rng, (0, 1, 0x7F, 0x80, 0xFF))
        try:
            segment = program.decode(json.dumps(parsed).encode(), bytes(arrays), "step0.json", "x")
        except FormatError:
            continue
        if all(np.prod(x.shape) <= QUICK_TO_RUN for x in (*segment.inputs, *segment.outputs)):
            return assert_exact(segment, programs.buffers_for(segment, rng), BEST)


@fuzzing
@given(rng=SEEDS)
def test_a_consistent_forgery_is_refused_or_runs(load, rng):
    _, content = mutant(rng, parts_of(AXM_2))
    if loaded := load(content):
        assert_runs_like_the_reference(loaded)


@fuzzing
@given(rng=SEEDS)
def test_a_forged_package_is_refused_or_runs(load, rng):
    members, retyped = members_of(AXE), rng.random() < 0.5
    members["pipeline.toml"] = damage(rng, members["pipeline.toml"])
    if loaded := load(zipped(members.items()) if retyped else forge(rng, AXE, (".toml", ".axm"))):
        loaded.info()
        try:
            loaded(np.load(DATA / "pipeline-1.0.npz")["frame"])
        except (ValueError, TypeError, IndexError):  # As for any steps that don't fit each other.
            event("its steps don't fit the frame")
