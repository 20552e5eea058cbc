"""The process that the C libraries start. It loads their models and answers their requests."""

import json
import os
import sys
import tempfile
import threading
import time
import traceback
from collections import deque
from collections.abc import Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from typing import NoReturn

from axfuse.ir.types import Array
from axfuse.oaax.channel import Channel, Field, describe
from axfuse.oaax.served import ServedModel
from axfuse.runtime.emulator.run.thread_pool import single_threaded
from axfuse.runtime.pipeline.workers import FRAMES_PER_WORKER, default_workers

SUCCESS, INVALID_MODEL, FILE_NOT_FOUND, OUT_OF_MEMORY, INFERENCE_ERROR = 0, 6, 7, 8, 13
_LOAD_FAILURES = {FileNotFoundError: FILE_NOT_FOUND, MemoryError: OUT_OF_MEMORY}


class Server:
    """Runs requests side by side, and replies in their order."""

    def __init__(self, channel: Channel, models: list[ServedModel]) -> None:
        self._channel, self._models = channel, models
        self._threads = default_workers()
        self._runners, self._replier = ThreadPoolExecutor(self._threads), ThreadPoolExecutor(1)
        self._unanswered: deque[ServedModel] = deque()

    def serve(self) -> NoReturn:
        channel = self._channel
        info = json.dumps([model.info() for model in self._models])
        channel.send(FRAMES_PER_WORKER * self._threads, info.encode())
        while True:
            model, inputs = self._models[channel.number()], channel.tensors()
            offset = channel.number()
            self._unanswered.append(model)
            outputs = self._runners.submit(self._run, model, inputs)
            self._replier.submit(self._reply, outputs, offset).add_done_callback(_exit_on_failure)

    def _run(self, model: ServedModel, inputs: Mapping[str, Array]) -> list[Array]:
        # With a request for every thread, running each on one thread is fastest.
        with single_threaded() if len(self._unanswered) >= self._threads else nullcontext():
            return model(inputs)

    def _reply(self, outputs: Future[list[Array]], offset: int) -> None:
        names = self._unanswered[0].output_names
        try:
            fields = [SUCCESS, *self._channel.store(names, outputs.result(), offset)]
        except Exception as error:
            fields = _failure(INFERENCE_ERROR, error)
        self._unanswered.popleft()
        self._channel.send(*fields)


def _exit_on_failure(reply: Future[None]) -> None:
    """The host would wait for ever for a reply that was not sent, but it notices an exit."""
    if reply.exception():
        os._exit(1)


def _failure(status: int, error: Exception) -> list[Field]:
    return [status, (str(error) or type(error).__name__).encode(errors="replace")]


def _open(source: bytes, in_memory: bool, trust: bool) -> ServedModel:
    if not in_memory:
        return ServedModel(Path(os.fsdecode(source)), trust)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "model.oaax")
        path.write_bytes(source)
        return ServedModel(path, trust)


def _load(channel: Channel) -> ServedModel:
    trust, in_memory, source = bool(channel.number()), bool(channel.number()), channel.blob()
    try:
        model = _open(source, in_memory, trust)
    except Exception as error:
        channel.send(*_failure(_LOAD_FAILURES.get(type(error), INVALID_MODEL), error))
        os._exit(1)
    channel.send(SUCCESS, len(model.inputs), *(x for io in model.inputs for x in describe(*io)))
    return model


def _exit_with_parent(parent: int) -> None:
    """The socket outlives a host that has forked, and nothing reads it during a load."""
    while os.getppid() == parent:
        time.sleep(0.5)
    os._exit(0)


def main(numbers: str) -> NoReturn:
    """Always ends at once, without waiting for requests that nobody will collect."""
    connection, memory, threads = map(int, numbers.split(","))
    if threads:
        os.environ["AXFUSE_THREADS"] = str(threads)
    threading.Thread(target=_exit_with_parent, args=[os.getppid()], daemon=True).start()
    channel = Channel(connection, memory)
    try:
        Server(channel, [_load(channel) for _ in range(channel.number())]).serve()
    except ConnectionError:
        os._exit(0)
    except BaseException:
        traceback.print_exc()
        os._exit(1)


if __name__ == "__main__":
    main(sys.argv[1])
