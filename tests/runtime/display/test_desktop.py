"""Real windows on an X server that the tests start, looked at from outside."""

import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec

import numpy as np
import pytest

from axfuse.runtime import display
from axfuse.runtime.display import desktop
from support.pipelines import noise

IS_READY = shutil.which("Xvfb") and find_spec("pygame") and find_spec("Xlib")
pytestmark = pytest.mark.skipif(
    not (IS_READY or os.environ.get("AXFUSE_TEST_DISPLAY")), reason="needs Xvfb and the dev extra"
)


@pytest.fixture(scope="module")
def server():
    from Xlib.display import Display

    command = ["Xvfb", "-displayfd", "1", "-nolisten", "tcp", "-screen", "0", "640x480x24"]
    with (
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as xvfb,
        pytest.MonkeyPatch.context() as patch,
    ):
        try:
            patch.setenv("DISPLAY", f":{int(xvfb.stdout.readline())}")
            patch.delenv("WAYLAND_DISPLAY", raising=False)
            yield (connection := Display())
            connection.close()
        finally:
            xvfb.terminate()


def until(find):
    deadline = time.monotonic() + 30
    while not (found := find()):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return found


def titled(server, title):
    windows = server.screen().root.query_tree().children
    name = server.intern_atom("_NET_WM_NAME")
    return next((x for x in windows if x.get_full_text_property(name) == title), None)


def shows(window, picture):
    from Xlib import X

    height, width = picture.shape[:2]
    if (window.get_geometry().width, window.get_geometry().height) != (width, height):
        return False
    grabbed = window.get_image(0, 0, width, height, X.ZPixmap, 0xFFFFFFFF).data
    return (np.frombuffer(grabbed, np.uint8).reshape(height, width, 4)[..., :3] == picture).all()


def test_a_window_shows_its_frames_until_q_is_pressed(server):
    from Xlib import XK, X
    from Xlib.ext.xtest import fake_input

    with display.App("auto") as app, ThreadPoolExecutor() as other_thread:
        window = other_thread.submit(app.create_window, "gate", (161, 100)).result()
        real = until(lambda: titled(server, "gate"))
        other_thread.submit(window, first := noise(100, 161)).result()
        until(lambda: shows(real, first))
        window(np.full((10, 10, 3), (10, 20, 200), np.uint8))
        real.configure(width=300, height=100)
        with_bars = np.pad(np.full((100, 100, 3), (10, 20, 200)), [(0, 0), (100, 100), (0, 0)])
        until(lambda: shows(real, with_bars))
        assert not window.is_closed
        real.set_input_focus(X.RevertToParent, X.CurrentTime)
        for event in (X.KeyPress, X.KeyRelease):
            fake_input(server, event, server.keysym_to_keycode(XK.XK_q))
        server.sync()
        until(lambda: window.is_closed)
        window.wait_for_close()
        window(first)


def test_the_close_button_closes_one_window_and_the_block_the_others(server):
    from Xlib.protocol.event import ClientMessage

    with display.App("opencv") as app:
        first, second = app.create_window("one", "160"), app.create_window("two", "fullscreen")
        real, atom = until(lambda: titled(server, "one")), server.intern_atom
        data = 32, [atom("WM_DELETE_WINDOW"), 0, 0, 0, 0]
        real.send_event(ClientMessage(window=real, client_type=atom("WM_PROTOCOLS"), data=data))
        server.sync()
        first.wait_for_close()
        assert first.is_closed and not second.is_closed
    assert second.is_closed
    until(lambda: not server.screen().root.query_tree().children)


def test_no_screen_is_an_error(monkeypatch):
    for name in ("DISPLAY", "WAYLAND_DISPLAY"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("SDL_VIDEODRIVER", "offscreen")
    with pytest.raises(RuntimeError, match="there is no screen"):
        display.App("window").create_window()


def test_auto_goes_on_without_the_extra(server, monkeypatch):
    monkeypatch.setattr(desktop, "find_spec", lambda _: None)
    with pytest.warns(UserWarning, match=r"axfuse\[display\].*using none"):
        assert not display.App("auto").create_window().is_closed
