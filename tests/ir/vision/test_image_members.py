import copy
import pickle

import cv2
import numpy as np
import PIL.Image
import pytest

from axfuse.runtime import ColorFormat, Image, op
from support.pipelines import noise


def stamped():
    image = Image.from_array(noise(6, 8), "bgr", "a.mp4")
    image.presentation_timestamp, image.decoded_timestamp = 40_000, 7
    return image


def test_a_format_is_stated_carried_or_unknown():
    pixels, rgb = noise(4, 6), Image.from_array(noise(4, 6), ColorFormat.RGB)
    assert Image.from_array(pixels).color_format is ColorFormat.PACKED
    assert Image.from_array(pixels[..., 0]).color_format is ColorFormat("gray")
    assert Image.from_array(pixels, like=rgb).color_format == "PACKED"
    assert Image.from_array(pixels, fallback_color_format="bgr").color == "BGR"
    assert Image.from_array(rgb, color="BGR").color == "BGR"
    assert Image.from_any(rgb, "BGR").color == "RGB"
    assert Image.from_pil(PIL.Image.fromarray(pixels), "x").source == "x"
    assert np.shares_memory(Image.from_any(pixels).to_numpy(), pixels)
    assert type(rgb.to_numpy()) is np.ndarray
    assert not Image.is_supported("a.png")
    with pytest.raises(TypeError, match="not str"):
        Image.from_any("a.png")


def test_convert_refuses_what_it_cannot_know():
    image = stamped()
    assert image.convert("bgr") is image
    np.testing.assert_equal(image.convert("RGB"), image[..., ::-1])
    with pytest.raises(ValueError, match="not to NV12"):
        image.convert("NV12")
    with pytest.raises(ValueError, match="order of this image's channels is unknown"):
        Image.from_array(noise(2, 2)).convert("RGB")


@pytest.mark.parametrize("dst", ["RGB", "BGR", "RGBA", "BGRA", "GRAY"])
def test_the_yuv_formats_agree_on_one_picture(dst):
    y, uv = noise(6, 8)[..., 0], noise(3, 8, seed=1)[..., 0]
    nv12, tall = np.vstack([y, uv]), uv.repeat(2, axis=0)
    expected = cv2.cvtColor(nv12, getattr(cv2, f"COLOR_YUV2{dst}_NV12"))
    for color, pixels in {"NV16": np.vstack([y, tall]), "YUY2": np.dstack([y, tall])}.items():
        image = Image.from_array(pixels, color)
        assert (image.width, image.height) == (8, 6)
        np.testing.assert_equal(op.color_convert(dst)(image), expected)


@pytest.mark.parametrize(
    "derive",
    [
        lambda x: x.convert("GRAY"),
        copy.copy,
        lambda x: pickle.loads(pickle.dumps(x)),
        lambda x: Image.from_array(noise(2, 2), like=x),
        op.seq(op.color_convert("RGB"), op.letterbox(4, 4), op.to_tensor()),
        op.seq(op.color_convert("RGB"), op.letterbox(4, 4), op.to_tensor()).optimized("cpu"),
    ],
)
def test_the_name_and_the_timestamps_are_kept(derive):
    image = derive(stamped())
    assert image.source == "a.mp4"
    assert (image.presentation_timestamp, image.decoded_timestamp) == (40_000, 7)
