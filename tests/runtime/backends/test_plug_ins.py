import os
import subprocess
import sys
from pathlib import Path

PLUG_IN = """
from dataclasses import replace
from axfuse.runtime.backends import Device
from axfuse.runtime.backends.emulated import Emulator

class Toy(Emulator):
    name, board_models = "toy", frozenset({"t1"})
    target = replace(Emulator.target, name="toy", cores=2, output_channel_alignment=8)

    def devices(self):
        return [Device("toy-0", "t1", "usb", 2)]
"""

USER = """
import sys, warnings
import numpy as np, pytest
from axfuse.cli.main import main
from axfuse.compiler import CompilerConfig
from axfuse.runtime import device_config, scheduler
from axfuse.runtime.backends import get_backend
from support.compiling import built
from support.devices import conv_network, frame

plain = built(conv_network(), [frame(0)])
plain(frame(1))
assert "toy_backend" not in sys.modules
with pytest.raises(ValueError, match="'broken' .* failed to load.*no_such_module"):
    CompilerConfig(target="broken")
with pytest.warns(UserWarning, match="'broken'"):
    assert {"t1", "110m"} <= device_config.board_models()

model, toy = built(conv_network(), [frame(0)], target="toy"), get_backend("toy")
assert np.array_equal(model(frame(1)), plain(frame(1)))
assert toy.core(toy.devices()[0], 0).runs == 1
with scheduler.create("emulator-0"), pytest.raises(ValueError, match="add toy-0 to its devices"):
    model(frame(1))
main(["devices"])
"""


def test_a_package_adds_a_back_end_and_a_broken_one_harms_no_other(tmp_path):
    (tmp_path / "toy_backend.py").write_text(PLUG_IN)
    (info := tmp_path / "toy-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: toy\nVersion: 1\n")
    (info / "entry_points.txt").write_text(
        "[axfuse.backends]\nbroken = no_such_module:Backend\ntoy = toy_backend:Toy\n"
    )
    path = os.pathsep.join([str(tmp_path), str(Path(__file__).parents[2])])
    environment = {**os.environ, "PYTHONPATH": path}
    done = subprocess.run(
        [sys.executable, "-c", USER], env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "broken: unavailable: " in done.stdout
    assert "toy:\n  0: toy-0 (t1, usb), 2 cores\n" in done.stdout
    assert "emulator-0 (110m, m2), 4 cores\n    core 0: clock=800 mvm_limitation=100" in done.stdout
