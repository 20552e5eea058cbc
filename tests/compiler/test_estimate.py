"""The cost model, against the chip's public limits and the vendor's figure for YOLOv8n."""

import json

import onnx
import pytest

from axfuse import compiler
from axfuse.compiler import CompilerConfig
from support.commands import axfuse
from support.compiling import samples_for
from support.onnx_models import Net

pytestmark = pytest.mark.filterwarnings("error")


def stack(channels=64, height=40, width=40, layers=4, batch=1, between="Relu", group=1):
    net = Net()
    x = net.input(batch, channels, height, width)
    for number in range(layers):
        x = net.node(between, net.conv(x, channels, channels, 3, name=f"c{number}", group=group))
    return net.model(x)


def test_yolov8n_lies_near_the_published_figures(shared):
    for board, published in {"pcie": 793, "m2": 762}.items():
        found = compiler.estimate(shared / "models/yolov8n.onnx", board=board)
        low, high = found.fps_range
        assert found.fits and low < min(published, found.fps) <= max(published, found.fps) < high
        assert high / low <= 2.2 and found.latency_ms > 1000 / found.fps


def test_the_array_never_beats_its_peak():
    found = compiler.estimate(stack(512, 60, 60, layers=2))
    assert 2 * found.fps * 2 * 60 * 60 * 9 * 512**2 < 209.8e12
    assert max(x.array_share for x in found.layers) > 0.5


def test_streamed_weights_bound_a_large_model_and_slow_the_smaller_board():
    model = stack(1024, 4, 4, layers=5)
    pcie, m2 = (compiler.estimate(model, board=x) for x in ("pcie", "m2"))
    assert {x.bound for x in pcie.layers if x.name.startswith("c")} == {"weights"}
    assert m2.fps / pcie.fps == pytest.approx(0.55, abs=0.02)


def test_groups_cost_as_much_as_a_dense_layer():
    assert compiler.estimate(stack(256, group=4)).fps == compiler.estimate(stack(256)).fps


def test_16_bits_and_islands_are_charged():
    plain = compiler.estimate(stack(256, layers=12))
    wide = compiler.estimate(stack(256, layers=12), CompilerConfig(precision="int16"))
    split = compiler.estimate(stack(256, layers=12, between="Sin"))
    assert 2.5 < plain.fps / wide.fps <= 4.5 and "16-bit" in str(wide)
    assert split.fps < plain.fps / 1.5 and "islands" in str(split)
    assert [x.bound for x in split.layers].count("link") == 12


@pytest.mark.parametrize("precision", ["int8", "int16"])
def test_a_file_gives_the_estimate_of_its_source(precision, tmp_path):
    model, config = stack(32, 16, 16), CompilerConfig(precision=precision)
    path = compiler.build(model, tmp_path / "m.axm", calibration=samples_for(model), config=config)
    assert compiler.estimate(path) == compiler.estimate(model, config)


@pytest.mark.parametrize("target", ["emulator", "metis"])
@pytest.mark.parametrize(
    ("size", "problem"),
    [((8, 20_000), r"'c\d' overflows L1.*at most 78% as wide"), ((4000, 4000), "DDR; make the")],
)
def test_check_warns_of_what_does_not_fit(size, problem, target):
    model, config = stack(64, *size), CompilerConfig(target=target)
    with pytest.warns(UserWarning, match=problem):
        compiler.check(model, config)
    assert not compiler.estimate(model, config).fits


def test_following_the_remedy_makes_it_fit():
    assert compiler.estimate(stack(64, 8, 20_000 * 78 // 100)).fits


def test_a_batch_does_not_fit():
    (problem,) = compiler.estimate(stack(batch=2)).problems
    assert "batch of 1" in problem


def test_from_the_command_line(tmp_path, capsys):
    onnx.save(stack(), path := tmp_path / "m.onnx")
    assert axfuse("estimate", path, "--board", "m2", "--json") == 0
    found = json.loads(capsys.readouterr().out)
    assert found["fps"] == compiler.estimate(path, board="m2").fps and found["fits"]
    assert axfuse("estimate", path) == 0
    assert "measured nothing on a board" in capsys.readouterr().out
    assert "'pcie' or 'm2'" in axfuse("estimate", path, "--board", "usb")
    for setting in ("--target", "metis"), ("--plugin", "passes.py"), ("--precision", "int16"):
        assert "only --board applies" in axfuse("estimate", tmp_path / "m.axm", *setting)
