import os

import av
import cv2
import numpy as np
import pytest

from axfuse.runtime import cv, op
from support.pipelines import noise
from support.videos import encode, remux

pytestmark = pytest.mark.filterwarnings("error")

FAST_START = {"options": {"movflags": "faststart"}}
FRAGMENTS = {"options": {"movflags": "empty_moov", "frag_duration": "200000"}}
KINDS = [
    ("a.mp4", "libx264", FAST_START),
    ("a.mov", "mpeg4", FAST_START),
    ("a.mkv", "libx264", {}),
    ("a.webm", "libvpx", {}),
    ("a.avi", "mjpeg", {}),
    ("a.avi", "libx264", {}),
]
UNEVEN = [0, 0.04, 0.08, 0.4, 0.44, 1.2, 1.24, 3.0]


def read(path, **options):
    with cv.create_source(path, **options) as source:
        return list(source)


def seconds(images):
    return [image.presentation_timestamp / 1e6 for image in images]


@pytest.mark.parametrize(
    ("name", "codec", "opening"),
    [
        *KINDS,
        ("a.mp4", "libx264", FRAGMENTS),
        *((f"a.{suffix}", "libx264", {}) for suffix in ("ts", "flv", "h264")),
        ("a.mpg", "mpeg2video", {}),
        ("a.wmv", "wmv2", {}),
    ],
)
def test_a_whole_video_gives_opencvs_frames_and_no_complaint(tmp_path, name, codec, opening):
    video = encode(tmp_path / name, 20, codec, **opening)
    images, capture = read(video), cv2.VideoCapture(str(video))
    np.testing.assert_equal([x.convert("BGR") for x in images], [capture.read()[1] for _ in images])
    assert seconds(images) == pytest.approx(np.arange(20) / 25)
    assert {(x.color, x.source, x.width, x.height) for x in images} == {
        ("I420", str(video), 64, 48)
    }


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.ts", "a.wmv"])
def test_uneven_times_and_a_longer_sound_are_no_damage(tmp_path, name):
    codec = {"a.wmv": "wmv2", "a.avi": "mjpeg"}.get(name, "libx264")
    video = encode(tmp_path / name, 8, codec, times=UNEVEN, sound=5)
    assert seconds(read(video)) == pytest.approx(UNEVEN, abs=0.05)


def test_copies_into_other_containers_are_whole(tmp_path):
    video = encode(tmp_path / "a.mp4", 20, "mpeg4")
    for copy, count in [
        (remux(video, tmp_path / "b.avi"), 20),
        (remux(video, tmp_path / "b.mkv"), 20),
        (remux(video, tmp_path / "b.mp4", skip=0.2), 15),
    ]:
        with cv.create_source(copy) as source:
            assert (source.frame_count, len(list(source))) == (count, count), copy
            assert source.fps == pytest.approx(25)


@pytest.mark.parametrize(
    ("name", "codec"), [("a.avi", "mpeg4"), ("a.avi", "libx264"), ("a.wmv", "mpeg4")]
)
def test_frames_that_are_stored_out_of_order_keep_their_times(tmp_path, name, codec):
    def reordered(stream):
        stream.codec_context.max_b_frames = 2

    video = encode(tmp_path / name, [noise(48, 64)] * 20, codec, setup=reordered)
    assert seconds(read(video)) == pytest.approx(np.arange(20) / 25)


def test_the_shared_videos(shared):
    assert seconds(read(shared / "inputs/remuxed.avi")) == pytest.approx(np.arange(50) / 25)
    assert len(read(shared / "inputs/variable_rate.webm")) == 40


@pytest.mark.parametrize(("name", "codec", "opening"), KINDS)
def test_a_cut_is_reported_inside_a_frame_and_between_two(tmp_path, name, codec, opening):
    video = encode(tmp_path / name, 20, codec, **opening)
    with av.open(str(video)) as container:
        starts, content = [x.pos for x in container.demux() if x.size], video.read_bytes()
    for end in (starts[12], starts[12] - 8, starts[12] + 30):
        video.write_bytes(content[:end])
        seen = []
        with pytest.raises(OSError, match="breaks off"):
            seen.extend(cv.create_source(video))
        assert 11 <= len(seen) <= 12


def test_a_damaged_frame_is_an_error_or_an_event(tmp_path):
    video, events = encode(tmp_path / "a.avi", 9, "mjpeg"), []
    with av.open(str(video)) as container:
        fifth = bytes(list(container.demux())[4])
    video.write_bytes(video.read_bytes().replace(fifth, bytes(len(fifth))))
    with pytest.raises(OSError, match="a frame that cannot be decoded"):
        read(video)
    assert len(read(video, event_callback=lambda *event: events.append(event))) == 8
    assert len(events) == 1 and "cannot be decoded" in events[0][1]


@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
@pytest.mark.parametrize("mirrored", [False, True])
def test_a_phones_video_comes_upright(tmp_path, degrees, mirrored):
    def turn(stream):
        stream.set_display_rotation(degrees, hflip=mirrored)

    stored = read(encode(tmp_path / "a.mp4", 2))[1].convert("BGR")
    upright = np.rot90(stored, degrees // 90)[:, :: -1 if mirrored else 1]
    image = read(encode(tmp_path / "b.mp4", 2, setup=turn))[1]
    assert image.color == "I420"
    np.testing.assert_equal(image.convert("BGR"), upright)


@pytest.mark.parametrize(("space", "kr", "kb"), [(1, 0.2126, 0.0722), (6, 0.299, 0.114)])
@pytest.mark.parametrize("full", [False, True])
@pytest.mark.parametrize("layout", ["yuv420p", "yuv444p"])
def test_colours_follow_the_stated_matrix_and_range(tmp_path, space, kr, kb, full, layout):
    def tag(stream):
        stream.codec_context.pix_fmt = layout
        stream.codec_context.colorspace, stream.codec_context.color_range = space, 1 + full

    flat = np.full((32, 32, 3), (60, 90, 180), np.uint8)
    video = encode(tmp_path / "a.mp4", [flat], setup=tag)
    with av.open(str(video)) as container:
        y, u, v = (bytes(plane)[0] for plane in next(container.decode()).planes)
    y, scale = (y, 1) if full else ((y - 16) * 255 / 219, 255 / 224)
    red, blue = y + 2 * (1 - kr) * (v - 128) * scale, y + 2 * (1 - kb) * (u - 128) * scale
    green = (y - kr * red - kb * blue) / (1 - kr - kb)
    rgb = op.color_convert("RGB")(read(video)[0])
    np.testing.assert_allclose(rgb[0, 0], [red, green, blue], atol=2.5)


def test_odd_sizes_and_ten_bits_come_as_bgr(tmp_path):
    def deepen(stream):
        stream.codec_context.pix_fmt = "yuv420p10le"

    (odd,) = read(encode(tmp_path / "a.mkv", [noise(33, 47)], "ffv1"))
    (deep,) = read(encode(tmp_path / "b.mkv", 1, "ffv1", setup=deepen))
    assert (odd.shape, deep.shape, deep.dtype) == ((33, 47, 3), (48, 64, 3), np.uint8)


@pytest.mark.parametrize("name", [os.fsdecode(b"caf\xe9.mp4"), "12:30 %d.mp4", "-a@30"])
def test_any_name_is_a_files_name(tmp_path, monkeypatch, name):
    encode(tmp_path / "a.mp4", 3).rename(tmp_path / name)
    monkeypatch.chdir(tmp_path)
    assert [image.source for image in read(name)] == [name] * 3
    assert len(list(op.seq(op.identity()).stream(name))) == 3


def test_tags_that_are_not_utf_8(tmp_path):
    video = encode(tmp_path / "a.avi", [noise(48, 64)] * 3, "mjpeg")
    content = video.read_bytes()
    assert b"Lavf" in content
    video.write_bytes(content.replace(b"Lavf", b"caf\xe9"))
    assert len(read(video)) == 3
