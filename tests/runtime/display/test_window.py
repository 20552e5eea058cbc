import os
import subprocess
import sys

import numpy as np
import pytest

from axfuse.runtime import Image, display, op
from support.pipelines import noise
from support.screens import Recorder

CAR = op.DetectedObject(0, op.CocoClasses.car, 0.875, op.BBox(0.25, 0.25, 0.75, 0.75))
GREY = np.full((100, 200, 3), 120, np.uint8)


@pytest.fixture
def screen():
    return Recorder()


@pytest.fixture
def window(screen):
    return display.Window(screen, (400, 400))


def changed(screen):
    """The box around what has been drawn on the grey."""
    ys, xs = np.nonzero((screen.picture != 120).any(2))
    return xs.min(), ys.min(), xs.max() + 1, ys.max() + 1


def test_results_are_drawn_on_a_fitted_copy(window, screen):
    window.options(0, bbox_label_format="")
    for result in (CAR, [CAR], ([], ([CAR], None))):
        window(frame := GREY.copy(), result)
        assert screen.picture.shape == (200, 400, 3) and (frame == 120).all()
        assert changed(screen) == pytest.approx((100, 50, 300, 150), abs=2)
    widths = []
    for form in ("{label}", "{label} {scorep:.0f}{scoreunit}"):
        window.options(0, bbox_label_format=form)
        window(GREY, CAR)
        widths.append((screen.picture[40] != 120).any(1).sum())
    assert 0 < widths[0] < widths[1]


def test_every_format_is_shown_in_its_colours(screen):
    window, bgr = display.Window(screen, None), Image.from_array(noise(8, 8), "BGR")
    bare = bgr.to_numpy(), bgr.convert("BGRA").to_numpy()
    for image in (*bare, bgr.convert("RGB"), op.to_image_tensor()(bgr.convert("RGB"))):
        window(image)
        np.testing.assert_equal(screen.picture, bgr)
    window(yuv := Image.from_array(noise(12, 8, 1)[..., 0], "I420"))
    np.testing.assert_equal(screen.picture, yuv.convert("BGR"))


def test_text_is_anchored_stays_and_can_be_replaced(window, screen):
    window(GREY)
    layer = window.text("10%, 25%", "one\ntwo", font_size=20)
    left, top, right, bottom = changed(screen)
    assert (left, top, bottom) == (40, 50, 90)
    window(GREY, None)
    assert changed(screen) == (left, top, right, bottom)
    assert window.text("100%, 200px", "one", "right", "bottom", existing=layer) is layer
    assert changed(screen)[1:] == (180, 400, 200)
    window.text("0%, 0%", "", existing=layer)
    window.options(0, title=os.fsdecode(b"caf\xe9"), title_position="50%, 0%")
    window.options(0, title_anchor_x="center")
    left, top, right, _ = changed(screen)
    assert top == 0 and left + right == pytest.approx(400, abs=2)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda w: w.text("top", "a"), "position must be like"),
        (lambda w: w.text("1%, 1%", "a", anchor_y="left"), "anchor_y must be one of"),
        (lambda w: w.text("1%, 1%", "a", existing="a"), "existing takes"),
        (lambda w: w.options(0, grayscale=1), "no option grayscale"),
        (lambda w: w.options(0, title_position="1%"), "position must be like"),
        (lambda w: w.options(0, bbox_label_format="{name}"), "format over label"),
        (lambda w: w(GREY / 255), "uint8"),
        (lambda w: w(None), "not NoneType"),
        (lambda _: display.App("qt"), "renderer must be one of"),
        (lambda _: display.App().create_window("a", "large"), "size must be like"),
        (lambda _: display.App().create_window("a", (0, 5)), "size must be"),
    ],
)
def test_mistakes_are_refused_even_with_no_screen(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call(display.App().create_window("a", (80, 50)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("renderer", [False, "none", "auto"])
def test_nothing_waits_or_prints_with_no_screen(renderer, monkeypatch, capsys):
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    with display.create_display(renderer, "640") as window:
        window(GREY, [CAR])
        window.wait_for_close()
        assert not window.is_closed
    assert window.is_closed and capsys.readouterr() == ("", "")


@pytest.mark.parametrize(("asked", "used"), [("vulkan", "window"), ("iterm2", "console")])
def test_a_stand_in_is_announced(asked, used):
    with pytest.warns(UserWarning, match=f"no {asked} renderer, and uses {used}"):
        display.App(asked)


def test_a_line_for_each_result():
    text = display.format_objects(([CAR], {"kind": [op.Classification(3, 0.5)]}, None, "AB 12"))
    assert [x.split() for x in text.splitlines()] == [
        ["car", "0.88", "[0.250,", "0.250,", "0.750,", "0.750]"],
        ["3", "0.50"],
        ["AB", "12"],
    ]


def test_the_console_gives_a_file_its_last_scene_as_plain_text(capsys):
    with display.create_display("console", title="[bold]gate\x1b[2J") as window:
        window(GREY, [CAR] * 200)
        window.text("0%, 0%", "7 cars")
    title, text, first, *_, last = capsys.readouterr().out.strip().splitlines()
    assert (title.strip(), text.strip()) == ("[bold]gate [2J", "7 cars")
    assert first.startswith("car") and "more" in last


IN_A_TERMINAL = """
import fcntl, sys, termios
import numpy as np
from axfuse.runtime import display

assert not {"pygame", "rich"} & set(sys.modules)
fcntl.ioctl(0, termios.TIOCSCTTY, 0)
settings = termios.tcgetattr(0)
with display.App("auto") as app:
    windows = [app.create_window(title, (80, 50)) for title in ("north", "south")]
    windows[0](np.full((50, 80, 3), (8, 16, 248), np.uint8))
    print("waiting")
    windows[0].wait_for_close()
assert windows[1].is_closed and termios.tcgetattr(0) == settings
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's pseudo-terminals")
def test_a_terminal_shows_colours_until_q_is_pressed():
    ours, its = os.openpty()
    settings = {"PATH": os.environ["PATH"], "TERM": "xterm", "COLORTERM": "truecolor"}
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), its)
    command, seen = [sys.executable, "-c", IN_A_TERMINAL], b""
    with subprocess.Popen(command, env=settings, start_new_session=True, **streams) as script:
        os.close(its)
        with (
            os.fdopen(ours, "r+b", buffering=0) as terminal,
            pytest.raises(OSError),
        ):  # It hangs up.
            while b"waiting" not in seen:
                seen += terminal.read(4096)
            terminal.write(b"q")
            while True:
                seen += terminal.read(4096)
    assert script.returncode == 0, seen.decode()
    assert "38;2;248;16;8;48;2;248;16;8m▀▀▀".encode() in seen
    assert any(b"north" in line and b"south" in line for line in seen.splitlines())
