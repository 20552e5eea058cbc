"""The program behind a desktop window. It imports nothing of axfuse, and so starts quickly.

It prints "ready" or what is wrong, and then shows the pictures from its input: each a width, a
height and BGR bytes. It ends with its input or its window.
"""

import json
import os
import struct
import sys
import threading
from collections import deque
from typing import Any

os.environ["PYGAME_HIDE_SUPPORT_PROMPT"] = "1"

import pygame


def open_window(title: str, size: list[int] | None) -> None:
    pygame.display.init()
    # With no screen, SDL would draw into memory and say nothing.
    if pygame.display.get_driver() in ("dummy", "offscreen"):
        raise pygame.error("there is no screen")
    pygame.display.set_caption(title)
    pygame.display.set_mode(size or (0, 0), pygame.RESIZABLE if size else pygame.FULLSCREEN)


def receive(newest: deque[Any]) -> None:
    """A screen that is slower than the pipeline skips pictures, and holds nothing up."""
    with open(0, "rb") as pipe:
        while len(header := pipe.read(8)) == 8:
            width, height = struct.unpack("II", header)
            if len(pixels := pipe.read(3 * width * height)) == 3 * width * height:
                newest.append(pygame.image.frombuffer(pixels, (width, height), "BGR"))
                pygame.event.post(pygame.event.Event(pygame.USEREVENT))
    pygame.event.post(pygame.event.Event(pygame.QUIT))


def paint(picture: Any) -> None:
    window: Any = pygame.display.get_surface()
    place = picture.get_rect().fit(window.get_rect())
    if place.size != picture.get_size():
        picture = pygame.transform.smoothscale(picture, place.size)
    window.fill("black")
    window.blit(picture, place)
    pygame.display.flip()


def show_pictures() -> None:
    newest: deque[Any] = deque(maxlen=1)
    threading.Thread(target=receive, args=(newest,), daemon=True).start()
    reasons = pygame.USEREVENT, pygame.WINDOWEXPOSED, pygame.WINDOWSIZECHANGED
    while True:
        events = [pygame.event.wait(), *pygame.event.get()]
        keys = [x.key for x in events if x.type == pygame.KEYDOWN]
        if pygame.K_q in keys or any(x.type == pygame.QUIT for x in events):
            return
        if newest and any(x.type in reasons for x in events):
            paint(newest[0])


if __name__ == "__main__":
    try:
        open_window(*json.loads(sys.argv[1]))
    except pygame.error as error:
        print(error)
        sys.exit(1)
    print("ready", flush=True)
    show_pictures()
    os._exit(0)  # Shutting SDL down would fail the thread that still receives.
