import platform

import cv2
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from axfuse.runtime.jit.isa import ISAS
from axfuse.runtime.kernels import bilinear
from axfuse.runtime.kernels.bilinear import _resizer, resize_bytes
from support.pipelines import noise

isas = st.sampled_from([isa for isa in ISAS.values() if isa.runs_here])
extents = st.tuples(st.integers(19, 200), st.integers(19, 200))


@settings(max_examples=40)
@given(extents, extents, st.sampled_from([3, 4]), st.booleans(), isas)
@example((1920, 1080), (640, 360), 3, False, ISAS["generic"])
@example((128, 64), (64, 32), 3, True, ISAS["generic"])
def test_the_kernel_gives_the_bytes_of_opencv(extent, target, channels, cropped, isa):
    pixels = noise(extent[1], extent[0] + cropped, channels)[:, cropped:]
    for _ in range(2):
        result = resize_bytes(pixels, target, isa)
        np.testing.assert_array_equal(result, cv2.resize(pixels, target))
    if platform.machine() == "x86_64":  # Elsewhere, OpenCV may round in a vendor's way.
        assert result.strides[1] == 4
        assert _resizer(pixels.shape, pixels.strides, target, isa).is_exact


def test_a_size_that_comes_once_is_not_checked_against_opencv(monkeypatch):
    monkeypatch.setattr(bilinear, "equals_opencv", None)
    pixels = noise(203, 207)
    result = resize_bytes(pixels, (50, 40), ISAS["generic"])
    np.testing.assert_array_equal(result, cv2.resize(pixels, (50, 40)))


@pytest.mark.parametrize("view", [np.s_[::-1], np.s_[:, ::2], np.s_[..., ::-1], np.s_[..., 0]])
def test_other_strides_go_to_opencv(view):
    pixels = noise(60, 80)[view]
    for _ in range(2):
        result = resize_bytes(pixels, (50, 40), ISAS["generic"])
        np.testing.assert_array_equal(result, cv2.resize(pixels, (50, 40)))


def test_an_opencv_that_rounds_differently_wins(monkeypatch):
    resize, pixels = cv2.resize, noise(61, 83)
    monkeypatch.setattr(cv2, "resize", lambda *args, **kwargs: resize(*args, **kwargs) | 1)
    for _ in range(2):
        assert (resize_bytes(pixels, (51, 41), ISAS["generic"]) & 1).all()
