"""Hears the Q key in a terminal."""

import os
import select
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

_POLL_SECONDS = 0.1


@contextmanager
def listening_for_q(action: Callable[[], object]) -> Iterator[bool]:
    """Says whether there is a keyboard. `action` runs on another thread."""
    if not _has_keyboard():
        yield False
        return
    import termios  # Windows has neither.
    import tty

    def listen() -> None:
        with suppress(OSError):
            while not done.is_set():
                is_ready = select.select([0], [], [], _POLL_SECONDS)[0] and not done.is_set()
                if is_ready and os.read(0, 1) in (b"q", b"Q", b""):  # The last: it has hung up.
                    break
        if not done.is_set():
            action()

    settings, done = termios.tcgetattr(0), threading.Event()
    tty.setcbreak(0)
    threading.Thread(target=listen, name="axfuse-keyboard", daemon=True).start()
    try:
        yield True
    finally:
        done.set()
        with suppress(termios.error):
            termios.tcsetattr(0, termios.TCSADRAIN, settings)


def _has_keyboard() -> bool:
    """A job in the background has none: the system would stop it for asking."""
    try:
        return sys.platform != "win32" and os.tcgetpgrp(0) == os.getpgrp()
    except OSError:
        return False
