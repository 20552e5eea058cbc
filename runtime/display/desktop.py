"""A window on the desktop, kept by a process of its own.

So it answers while a script is busy, and any thread can use it: some systems let only a process's
main thread have windows.
"""

import json
import struct
import subprocess
import sys
import weakref
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from axfuse.ir.support.names import as_text
from axfuse.runtime.display.scene import Scene, Screen, Size

_VIEWER = Path(__file__).with_name("viewer.py")


class DesktopScreen(Screen):
    is_visible = True

    def __init__(self, title: str, size: Size) -> None:
        if not find_spec("pygame"):
            raise ImportError("a window needs the display extra: pip install 'axfuse[display]'")
        settings = json.dumps([as_text(title).replace("\0", ""), size])
        # In a session of its own, Ctrl-C reaches only the script, which then closes it.
        self._viewer = viewer = subprocess.Popen(
            [sys.executable, "-P", _VIEWER, settings],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            start_new_session=True,
        )
        self._stop = weakref.finalize(self, _stop, viewer)
        assert viewer.stdout
        if (answer := viewer.stdout.readline().strip()) != b"ready":
            self.close()
            cause = answer.decode(errors="replace") or "its process has failed"
            raise RuntimeError(f"cannot open a window ({cause}); console and none need no screen")

    @property
    def is_closed(self) -> bool:
        return self._viewer.poll() is not None

    def show(self, scene: Scene) -> None:
        picture, pipe = scene.picture.copy(), self._viewer.stdin
        for text in scene.texts:
            text.draw(picture)
        assert pipe
        with suppress(OSError, ValueError):  # The user or another thread has just closed it.
            pipe.write(struct.pack("II", *picture.shape[1::-1]) + picture.tobytes())
            pipe.flush()

    def wait(self) -> None:
        self._viewer.wait()

    def close(self) -> None:
        self._stop()


def _stop(viewer: "subprocess.Popen[bytes]") -> None:
    viewer.kill()
    with suppress(OSError), viewer:  # Leaving the block closes its pipes.
        viewer.wait()
