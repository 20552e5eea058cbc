"""Every release loads the files of every earlier one. Add to tests/data, and never change it."""

import numpy as np
import pytest

from axfuse.ir.dialects.device.boundary import DeviceSegment
from axfuse.ir.dialects.device.catalog import CONVOLUTIONAL
from axfuse.runtime import op
from axfuse.runtime.formats import axm
from axfuse.runtime.formats.axe import schema
from support.files import AXE, AXM, DATA


@pytest.mark.parametrize("path", sorted(DATA.glob("*.ax[em]")), ids=lambda path: path.name)
def test_a_released_file_gives_its_recorded_results(path):
    x, *expected = np.load(path.with_suffix(".npz")).values()
    loaded = op.load(path)
    for pipeline in (loaded, loaded.optimized()):
        results = pipeline(x) if len(expected) > 1 else [pipeline(x)]
        for result, recorded in zip(results, expected, strict=True):
            # The host's float functions differ in their last bits between CPUs.
            np.testing.assert_allclose(result, recorded, rtol=1e-5, strict=True)


def test_a_released_model_is_written_again_byte_for_byte(tmp_path):
    axm.write(op.load(AXM).model, tmp_path / "again.axm")
    assert (tmp_path / "again.axm").read_bytes() == AXM.read_bytes()


def test_the_current_versions_have_a_file():
    assert (DATA / f"model-{axm.FIRST_VERSION}.axm").is_file()
    assert (DATA / f"pipeline-{schema.VERSION}.axe").is_file()


def test_the_files_hold_every_layer_and_their_metadata():
    model = op.load(AXM).model
    segments = [x.operator for x in model.graph.nodes if isinstance(x.operator, DeviceSegment)]
    assert {type(node.operator) for x in segments for node in x.program.nodes} == set(CONVOLUTIONAL)
    assert (len(segments), model.name, model.metadata) == (2, "every-layer", {"author": "axfuse"})
    assert op.load(AXE).info()["description"] == 'A "small" package\nfor tests'
