"""Videos as encoders write them, and a camera on loopback."""

import socket
import threading
from contextlib import contextmanager, suppress
from fractions import Fraction

import av
import numpy as np

from axfuse.cli.demo.scenes import draw_scene
from support.pipelines import noise


def encode(path, frames=40, codec="libx264", *, times=None, sound=0, setup=None, **opening):
    """`frames` are BGR arrays, or a count of noisy ones. `times` and `sound` are in seconds."""
    if isinstance(frames, int):
        frames = [noise(48, 64, seed=index) for index in range(frames)]
    with av.open(str(path), "w", **opening) as container:
        stream = container.add_stream(codec, 25)
        stream.codec_context.height, stream.codec_context.width = frames[0].shape[:2]
        stream.codec_context.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        stream.codec_context.thread_count = 1
        if setup:
            setup(stream)
        audio = container.add_stream("ac3", 32000, layout="mono") if sound else None
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "bgr24")
            frame.pts, frame.time_base = (
                round(times[index] * 25) if times else index,
                Fraction(1, 25),
            )
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
        if audio:
            silence = np.zeros((1, round(32000 * sound)), np.float32)
            frame = av.AudioFrame.from_ndarray(silence, "fltp", "mono")
            frame.sample_rate, frame.pts = 32000, 0
            container.mux(audio.encode(frame) + audio.encode())
    return path


def drifting(seed, count):
    """Frames of a demo scene that moves two pixels to the right in each."""
    scene = draw_scene(seed, 320, 240).image
    wide = np.pad(scene, [(0, 0), (2 * count, 2 * count), (0, 0)], "edge")
    return [wide[:, 2 * (count - x) :][:, : 320 + 2 * count] for x in range(count)]


def remux(source, path, skip=0, **opening):
    """As `ffmpeg -c copy` does. `skip` seconds move before the start, for an edit list to trim."""
    with av.open(str(source)) as old, av.open(str(path), "w", **opening) as new:
        stream = new.add_stream_from_template(old.streams.video[0])
        for packet in old.demux(video=0):
            if packet.size:
                shift = round(skip / packet.time_base)
                packet.pts, packet.dts = packet.pts - shift, packet.dts - shift
                packet.stream = stream
                new.mux(packet)
    return path


@contextmanager
def serving(content, *, stall=False):
    """Gives the address of a server that sends `content`, and then hangs up or falls silent."""
    done = threading.Event()

    def serve():
        with suppress(OSError), server.accept()[0] as connection:
            connection.sendall(content)
            done.wait(30 * stall)

    with socket.create_server(("127.0.0.1", 0)) as server:
        server.settimeout(30)
        thread = threading.Thread(target=serve)
        thread.start()
        try:
            yield f"tcp://127.0.0.1:{server.getsockname()[1]}"
        finally:
            done.set()
            thread.join()
