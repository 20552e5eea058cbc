import numpy as np
import pytest

from axfuse.runtime.backends.emulated import Emulator
from axfuse.runtime.backends.testing import BackendContract
from support.programs import chain


class TestEmulator(BackendContract):
    @pytest.fixture
    def backend(self):
        return Emulator()

    @pytest.fixture
    def segment(self):
        return chain(side=8, layers=1)[0]


def test_a_core_gives_the_reference_s_bits_and_counts_its_runs():
    backend, (segment, buffer) = Emulator(), chain(side=8, layers=1)
    (device,) = backend.devices()
    assert np.array_equal(*backend.load(segment, device, (2,)).run(buffer), segment(buffer))
    assert [backend.core(device, core).runs for core in range(4)] == [0, 0, 1, 0]


@pytest.mark.parametrize(
    ("core", "key", "value", "message"),
    [(4, "clock", 400, "cores 0 to 3"), (0, "clock", 401, "100, 200"), (0, "fan", 1, "no setting")],
)
def test_a_board_refuses_what_it_cannot_hold(core, key, value, message):
    backend = Emulator()
    with pytest.raises(ValueError, match=message):
        backend.write_setting(backend.devices()[0], core, key, value)
