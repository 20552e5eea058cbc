import os
import pickle
import platform
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from axfuse.ir.dialects.fused.preprocess import ImageToDevice
from axfuse.ir.dialects.vision.image import Image
from axfuse.passes.testing.models import with_preamble
from axfuse.runtime import op
from axfuse.runtime.kernels.dispatch import select_kernel
from axfuse.runtime.kernels.opencl import bilinear, devices, gather
from support.onnx_models import Net
from support.pipelines import noise

SIZE = 48


def opencl_kernel(fused):
    return select_kernel(replace(fused, policy="opencl"))


@pytest.fixture(scope="module")
def program():
    found = devices.select_program("opencl")
    if not found:
        give_up = pytest.fail if os.environ.get("AXFUSE_TEST_OPENCL") else pytest.skip
        give_up("needs pyopencl and an OpenCL device, such as pocl-opencl-icd")
    return found


@pytest.fixture
def cl(program):
    return sys.modules["pyopencl"]


@pytest.fixture
def launches(program, monkeypatch):
    """The bytes in a source row, for each launch."""
    seen, kernel = [], program._kernel

    def spy(queue, size, group, source, pitch, *arguments):
        seen.append(pitch)
        kernel(queue, size, group, source, pitch, *arguments)

    monkeypatch.setattr(program, "_kernel", spy)
    return seen


def pipeline(*steps, channels=3, focus=False, dtype=np.int8):
    net = Net()
    x = net.input(1, channels, SIZE, SIZE)
    if focus:
        corners = [(0, 0), (1, 0), (0, 1), (1, 1)]
        x = net.Concat(*(net.Slice(x, c, [SIZE] * 2, [2, 3], [2, 2]) for c in corners), axis=1)
    model = with_preamble(net.read(net.Sub(x, 0.5)), low=-0.5, high=0.5, dtype=dtype)
    return op.seq(*steps, op.to_tensor(), model)


def letterboxed():
    return pipeline(op.color_convert("RGB", "BGR"), op.letterbox(SIZE, SIZE, (10, 120, 230)))


def preprocess_of(unfused):
    (fused,) = (x for x in unfused.optimized("cpu").operators if isinstance(x, ImageToDevice))
    return fused


def views(pixels):
    return [pixels, pixels[::-1, ::-1, ::-1], pixels[::2, ::3], np.asfortranarray(pixels)]


extents = st.tuples(st.integers(1, 200), st.integers(1, 200))


@pytest.mark.skipif(
    platform.machine() not in ("x86_64", "AMD64"), reason="OpenCV uses vendors' resizes elsewhere"
)
@settings(max_examples=40, deadline=None)
@given(extents, extents, st.sampled_from([1, 3, 4]), st.integers(0, 3))
@example((128, 64), (64, 32), 1, 0)
@example((128, 64), (64, 32), 3, 0)
@example((128, 64), (64, 32), 4, 0)
@example((128, 64), (64, 50), 3, 0)
@example((64, 32), (128, 64), 3, 0)
@example((1920, 1080), (640, 360), 3, 0)
@example((1920, 1080), (416, 234), 3, 0)
def test_the_resize_is_that_of_opencv(program, extent, target, channels, view):
    pixels = views(noise(*extent[::-1], channels))[view]
    expected = np.atleast_3d(cv2.resize(pixels, target))
    np.testing.assert_array_equal(bilinear.resize(program, pixels, target), expected)


swap, box = op.color_convert("RGB", "BGR"), op.letterbox(SIZE, SIZE, (10, 120, 230))
wide_box, crop = op.letterbox(70, 55, (1, 2, 3)), op.center_crop(SIZE)
CHAINS = {
    "swap first": (swap, box),
    "swap last": (box, swap),
    "swap twice": (swap, box, op.color_convert("BGR")),
    "stretch": (op.resize(SIZE, SIZE),),
    "shorter side": (op.resize(size=57), swap, crop),
    "cropped border": (swap, wide_box, op.center_crop(51), crop),
    "crop first": (op.resize(size=60), swap, op.center_crop((31, 58)), box),
    "two borders": (wide_box, swap, box),
    "bicubic": (swap, op.resize(61, 50, interpolation="bicubic"), crop),
    "corner aligned": (op.resize(SIZE, SIZE, half_pixel_centers=False), swap),
    "through grey": (box, op.color_convert("GRAY", "BGR"), op.color_convert("RGB")),
}


@pytest.mark.parametrize("steps", CHAINS.values(), ids=CHAINS)
@settings(max_examples=5, deadline=None)
@given(extent=extents, view=st.integers(0, 3), focus=st.booleans(), label=st.booleans())
def test_the_device_gets_the_unfused_bytes(program, steps, extent, view, focus, label):
    fused, frame = preprocess_of(pipeline(*steps, focus=focus)), views(noise(*extent))[view]
    frame = Image.from_array(frame, "RGB") if label else frame
    np.testing.assert_array_equal(opencl_kernel(fused)(frame), fused(frame), strict=True)


@pytest.mark.parametrize(
    ("steps", "frame", "channels"),
    [
        ((box,), noise(60, 90, 1)[..., 0], 1),
        ((op.letterbox(SIZE, SIZE),), noise(2 * SIZE, 2 * SIZE, 2), 2),
        ((op.color_convert("RGBA", "BGRA"), box), noise(60, 90, 4), 4),
        ((op.color_convert("RGB", "NV12"), box), noise(60, 90, 1)[..., 0], 3),
        ((), noise(SIZE, SIZE), 3),
    ],
)
def test_other_formats(launches, steps, frame, channels):
    fused = preprocess_of(pipeline(*steps, channels=channels))
    np.testing.assert_array_equal(opencl_kernel(fused)(frame), fused(frame))
    assert launches


def test_an_int16_buffer(launches):
    fused, frame = preprocess_of(pipeline(swap, box, focus=True, dtype=np.int16)), noise(60, 90)
    np.testing.assert_array_equal(opencl_kernel(fused)(frame), fused(frame), strict=True)
    assert launches


def test_wrong_frames_get_the_unfused_errors(program):
    with pytest.raises(ValueError, match="to_tensor takes uint8 pixels"):
        letterboxed().optimized("opencl")(noise(60, 90).astype(np.float32))
    for frame in noise(50, 50), noise(SIZE, SIZE, 4):
        with pytest.raises(ValueError, match=str(SIZE)):
            pipeline().optimized("opencl")(frame)


def test_a_frame_takes_one_launch_and_a_new_size_compiles_nothing(cl, launches, monkeypatch):
    fused = letterboxed().optimized("opencl")
    monkeypatch.delattr(cl, "Program")
    for width in (91, 133):
        fused(noise(70, width))
        launches.clear()
        fused(noise(70, width))
        assert launches == [3 * width]


def test_the_cpu_resizes_where_opencv_rounds_differently(launches, monkeypatch):
    resize = cv2.resize
    monkeypatch.setattr(cv2, "resize", lambda *args, **kwargs: resize(*args, **kwargs) | 1)
    bilinear.matches_opencv.cache_clear()
    plain, frame = letterboxed(), noise(71, 95)
    np.testing.assert_array_equal(plain.optimized("opencl")(frame), plain(frame))
    assert launches[-1] == 3 * SIZE
    bilinear.matches_opencv.cache_clear()


def test_threads_and_pickles_agree(launches):
    plain, frames = letterboxed(), [noise(60 + i % 5, 90, seed=i) for i in range(60)]
    fused = plain.optimized("opencl")
    fused(frames[0])
    launches.clear()
    with ThreadPoolExecutor(6) as pool:
        results = list(pool.map(pickle.loads(pickle.dumps(fused)), frames))
    np.testing.assert_array_equal(results, list(map(plain, frames)))
    assert len(launches) >= len(frames)


def test_a_nested_pipeline_keeps_its_policy_until_the_outer_has_one(launches):
    inner, frame = letterboxed().optimized("opencl"), noise(60, 90)
    loop = op.for_each("results", letterboxed())
    for outer, source, used in [
        (op.seq(op.seq(inner)), frame, True),
        (op.seq(inner).optimized("cpu"), frame, False),
        (op.seq(op.seq(inner).optimized("cpu")), frame, False),
        (op.for_each("results", inner), [frame], True),
        (op.seq(loop.optimized("opencl")), [frame], True),
    ]:
        launches.clear()
        outer(source)
        assert bool(launches) == used


@pytest.mark.parametrize(
    ("policy", "kind", "used"),
    [
        ("auto", "GPU", False),
        ("cpu", "GPU", False),
        ("opencl", "GPU", True),
        ("opencl", "CPU", True),
    ],
)
def test_which_policy_takes_which_device(cl, program, launches, monkeypatch, policy, kind, used):
    class Device:
        type = getattr(cl.device_type, kind)

    driver = SimpleNamespace(get_devices=lambda: [Device()])
    monkeypatch.setattr(cl, "get_platforms", lambda: [driver])
    monkeypatch.setattr(devices, "program_for", lambda device: program)
    plain, frame = letterboxed(), noise(60, 90)
    np.testing.assert_array_equal(plain.optimized(policy)(frame), plain(frame))
    assert bool(launches) == used


def assert_falls_back(remedy):
    plain, frame = letterboxed(), noise(60, 90)
    with pytest.warns(RuntimeWarning, match=f"(?s)falls back to the CPU kernel.*{remedy}"):
        fused = plain.optimized("opencl")
    np.testing.assert_array_equal(fused(frame), plain(frame))
    np.testing.assert_array_equal(plain.optimized()(frame), plain(frame))


def test_without_pyopencl_it_warns_and_falls_back(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyopencl", None)
    assert_falls_back(r"axfuse\[opencl\]")


def test_without_a_driver_it_warns_and_falls_back(cl, monkeypatch):
    def no_platform():
        raise cl.LogicError("PLATFORM_NOT_FOUND_KHR")

    monkeypatch.setattr(cl, "get_platforms", no_platform)
    assert_falls_back("pocl-opencl-icd")


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_failed_build_warns_and_falls_back(program, monkeypatch):
    monkeypatch.setattr(gather, "TABLE_SIZE", "undeclared")
    monkeypatch.setattr(devices, "program_for", gather.Program)
    assert_falls_back("cannot build the kernel")
