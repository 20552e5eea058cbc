import threading
from dataclasses import replace

import pytest

from axfuse.runtime import scheduler
from axfuse.runtime.backends import emulated, registry
from axfuse.runtime.models import CompiledModel
from support.compiling import built
from support.devices import conv_network, frame


@pytest.fixture(autouse=True)
def _new_boards(monkeypatch):
    """A block's start makes the default let go of its boards and models."""
    for name in ("AXFUSE_EMULATOR", "AXELERA_CONFIGURE_BOARD"):
        monkeypatch.delenv(name, raising=False)
    with scheduler.create():
        monkeypatch.setitem(registry._instances, "emulator", emulated.Emulator())
    yield
    monkeypatch.delenv("AXELERA_CONFIGURE_BOARD", raising=False)
    with scheduler.create():
        pass


@pytest.fixture(scope="session")
def load():
    """Like `op.load`, of one of two models."""
    models = [built(conv_network(seed), [frame(0), frame(1)]).model for seed in range(2)]

    def load(which=0, width=1, **options):
        model = replace(models[which], name=f"m{which}", compilation={"aipu_cores_used": width})
        return CompiledModel(model, **options)

    return load


@pytest.fixture
def on_run(monkeypatch):
    """Takes a function that is called, within each run, with the segment and its cores."""
    run = emulated._Instance.run

    def install(hook):
        def hooked(self, *buffers):
            hook(self._program.segment, self._cores)
            return run(self, *buffers)

        monkeypatch.setattr(emulated._Instance, "run", hooked)

    return install


@pytest.fixture
def gate(on_run):
    """Runs signal `entered`, and then wait for `opened`."""
    entered, opened = threading.Semaphore(0), threading.Event()
    on_run(lambda *_: (entered.release(), opened.wait(10)))
    yield entered, opened
    opened.set()
