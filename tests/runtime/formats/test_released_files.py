"""Every release loads the files of every earlier one. Add to tests/data, and never change it."""

import numpy as np
import pytest

from axfuse.ir.dialects.device.boundary import DeviceSegment, add_segment
from axfuse.ir.dialects.device.catalog import CONVOLUTIONAL, LAYERS
from axfuse.ir.dialects.device.formula import Formula, Step
from axfuse.ir.dialects.device.indexing import Gather
from axfuse.ir.dialects.device.layers import Conv, Map
from axfuse.ir.dialects.tensor.windows import Window
from axfuse.ir.graph import Builder
from axfuse.ir.model import Model
from axfuse.runtime import op
from axfuse.runtime.formats import axm
from axfuse.runtime.formats.axe import schema
from support.files import AXE, AXM, AXM_2, DATA, parts_of
from support.programs import single_layer


@pytest.mark.parametrize("path", sorted(DATA.glob("*.ax[em]")), ids=lambda path: path.name)
def test_a_released_file_gives_its_recorded_results(path):
    x, *expected = np.load(path.with_suffix(".npz")).values()
    loaded = op.load(path)
    for pipeline in (loaded, loaded.optimized()):
        results = pipeline(x) if len(expected) > 1 else [pipeline(x)]
        for result, recorded in zip(results, expected, strict=True):
            # The host's float functions differ in their last bits between CPUs.
            np.testing.assert_allclose(result, recorded, rtol=1e-5, strict=True)


@pytest.mark.parametrize("path", [AXM, AXM_2], ids=lambda path: path.name)
def test_a_released_model_is_written_again_byte_for_byte(tmp_path, path):
    axm.write(op.load(path).model, tmp_path / "again.axm")
    assert (tmp_path / "again.axm").read_bytes() == path.read_bytes()


def one_by_one(dtype):
    bias = np.zeros(1, np.int32 if dtype == np.int8 else np.int64)
    return Conv(np.ones((1, 1, 1, 1), dtype), bias, np.zeros(1, np.int8), Window((1, 1)), Formula())


@pytest.mark.parametrize(
    ("layer", "source", "version"),
    [
        (one_by_one(np.int8), np.int8, "1.0"),
        (one_by_one(np.int16), np.int8, "2.0"),
        (Map(Formula()), np.int16, "2.0"),
        (Map(Formula((), np.int16)), np.int8, "2.0"),
        (Map(Formula((Step("sqrt", (0,)),))), np.int8, "2.0"),
        (
            Gather(np.zeros((1, 1), np.int32), np.zeros(1, np.int32), np.zeros(1, np.int8)),
            np.int8,
            "2.0",
        ),
    ],
)
def test_a_model_gets_the_first_version_that_holds_it(tmp_path, layer, source, version):
    segment, builder = single_layer(layer, (1, 1, 1, 1), dtype=source), Builder()
    results = add_segment(builder, segment, [builder.input(segment.inputs[0].float_type, "x")])
    axm.write(Model(builder.finish(*results), ("y",)), tmp_path / "model.axm")
    assert parts_of(tmp_path / "model.axm")["manifest.toml"]["schema_version"] == version


def test_the_current_versions_have_a_file():
    assert (DATA / f"model-{axm.VERSION}.axm").is_file()
    assert (DATA / f"pipeline-{schema.VERSION}.axe").is_file()


@pytest.mark.parametrize(("path", "layers", "count"), [(AXM, CONVOLUTIONAL, 2), (AXM_2, LAYERS, 1)])
def test_the_files_hold_every_layer_and_their_metadata(path, layers, count):
    model = op.load(path).model
    segments = [x.operator for x in model.graph.nodes if isinstance(x.operator, DeviceSegment)]
    assert {type(node.operator) for x in segments for node in x.program.nodes} == set(layers)
    assert len(segments) == count
    assert (model.name, model.metadata) == ("every-layer", {"author": "axfuse"})
    assert op.load(AXE).info()["description"] == 'A "small" package\nfor tests'
