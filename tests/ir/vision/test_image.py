import copy
import pickle

import numpy as np
import pytest
from PIL import Image as Picture

from axfuse.runtime import Image, op
from axfuse.runtime.image_files import find_images, read_image
from support.pipelines import noise

to_rgb = op.color_convert("RGB", "BGR")


def test_exif_rotation_is_the_same_through_every_entry_point(tmp_path):
    path, stored = tmp_path / "zdjęcie 写真.png", noise(4, 6)
    exif = Picture.Exif()
    exif[0x0112] = 6
    Picture.fromarray(stored).save(path, exif=exif)
    with Picture.open(path) as opened:
        for source in (path, str(path), opened):
            np.testing.assert_array_equal(to_rgb(source), np.rot90(stored, -1))


@pytest.mark.parametrize(
    ("mode", "colour", "suffix", "expected"),
    [
        ("L", 90, ".png", (90, 90, 90)),
        ("RGBA", (200, 10, 30, 128), ".png", (200, 10, 30)),
        ("P", (200, 10, 30), ".png", (200, 10, 30)),
        ("CMYK", (0, 255, 255, 0), ".JPG", (255, 0, 0)),
        ("I;16", 90 * 257, ".png", (90, 90, 90)),
        ("I;16", 90 * 257, ".pgm", (90, 90, 90)),
        ("RGB", (200, 10, 30), ".gif", (200, 10, 30)),
    ],
)
def test_every_kind_of_file_becomes_8_bit_colour(tmp_path, mode, colour, suffix, expected):
    Picture.new(mode, (8, 8), colour).save(path := tmp_path / f"a{suffix}")
    with Picture.open(path) as opened:
        for source in (path, opened):
            assert to_rgb(source).dtype == np.uint8
            np.testing.assert_allclose(to_rgb(source)[4, 4], expected, atol=2)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif", ".avif"])
@pytest.mark.parametrize(("tag", "upright"), [(2, np.fliplr), (6, lambda x: np.rot90(x, -1))])
def test_every_format_comes_out_upright(suffix, tag, upright, tmp_path):
    stored, exif = np.zeros((32, 48, 3), np.uint8), Picture.Exif()
    stored[:16, :16], exif[0x0112] = 255, tag
    Picture.fromarray(stored).save(path := tmp_path / f"a{suffix}", exif=exif)
    np.testing.assert_array_equal(to_rgb(path) > 127, upright(stored) > 127)


@pytest.mark.parametrize("policy", ["none", "cpu"])
@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_a_files_alpha_comes_out_when_it_is_asked_for(suffix, policy, tmp_path):
    stored, exif = noise(4, 6, 4), Picture.Exif()
    exif[0x0112] = 3
    Picture.fromarray(stored).save(path := tmp_path / f"a{suffix}", exif=exif)
    steps = op.seq(op.color_convert("RGBA"), op.to_image_tensor()).optimized(policy)
    with Picture.open(path) as opened:
        for source in (path, opened, pickle.loads(pickle.dumps(read_image(path).copy()))):
            np.testing.assert_array_equal(steps(source), stored[::-1, ::-1].transpose(2, 0, 1))
    np.testing.assert_array_equal(to_rgb(path), stored[::-1, ::-1, :3])


def test_pictures_that_are_not_read_are_named(tmp_path):
    for name in ("a.HEIC", "b.heic", "c.jpg"):
        (tmp_path / name).touch()
    with pytest.warns(UserWarning, match=r"2 HEIC file\(s\).* are left out"):
        assert find_images(tmp_path) == [tmp_path / "c.jpg"]
    with pytest.raises(ValueError, match="is a HEIC file"):
        to_rgb(tmp_path / "b.heic")


def test_a_folder_gives_its_images_in_a_stable_order(tmp_path):
    (tmp_path / "sub").mkdir()
    for name in ("b.JPG", "sub/é.png", "a.webp", ".DS_Store", "._a.jpg", "a.txt"):
        (tmp_path / name).touch()
    (tmp_path / "sub/up").symlink_to(tmp_path)
    (tmp_path / ".store").mkdir()
    (tmp_path / ".store/c.png").touch()
    (tmp_path / "linked").symlink_to(tmp_path / ".store")
    found = [path.relative_to(tmp_path).as_posix() for path in find_images(tmp_path)]
    assert found == ["a.webp", "b.JPG", "linked/c.png", "sub/é.png"]


def test_bad_images_are_named(tmp_path):
    (tmp_path / "empty.jpg").touch()
    with pytest.raises(ValueError, match=r"empty\.jpg is damaged"):
        to_rgb(tmp_path / "empty.jpg")
    with pytest.raises(ValueError, match="mode F has no fixed range"):
        to_rgb(Picture.new("F", (2, 2)))
    with pytest.raises(TypeError, match=r"cv2\.imread returns None"):
        to_rgb(None)
    with pytest.raises(ValueError, match=r"shape \(0, 4, 3\)"):
        to_rgb(np.zeros((0, 4, 3), np.uint8))
    with pytest.raises(ValueError, match="RGBA has 4 channel"):
        Image.from_array(noise(2, 2), "RGBA")


def test_a_carried_format_wins_and_travels_with_the_image():
    pixels = noise(4, 4)
    image = pickle.loads(pickle.dumps(Image.from_array(pixels, "RGB")))
    np.testing.assert_array_equal(to_rgb(op.center_crop(4)(image.copy())), pixels)
    np.testing.assert_array_equal(to_rgb(copy.copy(copy.deepcopy(image))), pixels)


@pytest.mark.parametrize("policy", ["none", "cpu"])
@pytest.mark.parametrize(("layout", "axes"), [("CHW", (0, 1, 2)), ("HWC", (1, 2, 0))])
def test_the_declared_layout_settles_a_shape_that_fits_both(layout, axes, policy):
    planes = np.float32(noise(3, 3))
    steps = op.seq(op.normalize((1, 2, 3), 1, layout), op.to_dtype()).optimized(policy)
    expected = planes - np.float32([1, 2, 3])[:, None, None]
    np.testing.assert_array_equal(steps(planes.transpose(axes)), expected.transpose(axes))


@pytest.mark.parametrize(
    ("step", "given", "message"),
    [
        (op.letterbox(8, 8), noise(9, 9, 5), "up to 4 channels"),
        (op.resize(4, 4, half_pixel_centers=False), np.zeros((9, 9), int), "cannot be resized"),
        (op.filter(class_ids=0), [1, 2], "filter takes rows"),
        (op.ax_detection(), np.full((1, 7), 0.5), "0.5 is no class number"),
        (op.itemgetter(0), 3, "several items, not one int"),
    ],
)
def test_what_an_operator_cannot_take_is_named(step, given, message):
    with pytest.raises(ValueError, match=message):
        step(given)


def test_a_derived_array_carries_no_format():
    image = Image.from_array(noise(4, 4), "RGB")
    assert image[..., ::-1].color == ""
    assert type(image + 1) is np.ndarray


def test_a_bare_array_is_bgr_with_one_warning():
    pipeline, pixels = op.seq(op.color_convert("RGB", name="colour")), noise(2, 2)
    with pytest.warns(UserWarning, match="assumes that a bare array is BGR") as caught:
        results = [pipeline(pixels), pipeline(pixels), pipeline.optimized()(pixels)]
    assert len(caught) == 1
    np.testing.assert_array_equal(results, [pixels[..., ::-1]] * 3)
