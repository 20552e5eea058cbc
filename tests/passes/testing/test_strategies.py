import numpy as np
import onnx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from axfuse.ir.dialects.vision.color_formats import CHANNELS
from axfuse.passes.testing import images, inputs_for, onnx_graphs, preprocessors, tensors


@given(images(tuple(CHANNELS), min_side=3, max_side=9))
def test_images_keep_to_their_sizes(image):
    assert image.dtype == np.uint8
    assert all(3 <= side <= 9 for side in image.extent)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, np.uint8, np.int64])
@settings(max_examples=25)
@given(data=st.data())
def test_tensors_keep_to_their_range(dtype, data):
    shape = data.draw(st.sampled_from([(), (2, 3), (20, 20)]))
    x = data.draw(tensors(shape, dtype, -0.1, 7))
    assert (x.shape, x.dtype) == (shape, dtype)
    assert -0.1001 <= float(x.min()) <= x.max() <= 7


@settings(max_examples=30)
@given(onnx_graphs())
def test_onnx_graphs_are_valid(model):
    onnx.checker.check_model(model, full_check=True)


@given(preprocessors(), st.data())
def test_preprocessors_run_on_their_inputs(pipeline, data):
    assert pipeline(data.draw(inputs_for(pipeline))).size
