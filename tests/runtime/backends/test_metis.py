"""The Metis back end, against a strict fake of the vendor's SDK."""

import math
import pickle
import sys
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from axfuse import compiler
from axfuse.cli.demo.command import MODEL, SIZE
from axfuse.cli.demo.scenes import draw_scene
from axfuse.cli.presets import Preset, preprocessing, whole_pipeline
from axfuse.ir.dialects.device.foreign import ForeignSegment
from axfuse.ir.errors import CompileError, FormatError
from axfuse.runtime import BoardConfig, DeviceConfig, op, scheduler
from axfuse.runtime.backends import get_backend
from axfuse.runtime.backends.testing import BackendContract
from axfuse.runtime.backends.unpacking import unpacked
from axfuse.runtime.postamble.default import DefaultPostamble
from support import voyager
from support.compiling import assert_near, outputs_of, samples_for
from support.onnx_models import Net, run_source

BOARD = "metis-0:3:0"
METIS = compiler.CompilerConfig(target="metis")


@contextmanager
def on_the_board(**choices):
    with voyager.installed(**choices) as sdk, scheduler.create(devices=BOARD):
        yield sdk


def build(model, folder, samples=None, config=METIS, **options):
    with pytest.warns(UserWarning, match="trust=True"):
        samples = samples or samples_for(model)
        return compiler.build(
            model, folder / "m.axm", calibration=samples, config=config, **options
        )


def twins():
    """Two inputs of one shape, and three outputs of which two share one."""
    net = Net()
    a, b = net.input(1, 3, 8, 8), net.input(1, 3, 8, 8)
    x = net.Add(net.conv(a, 3, 6, 3), net.conv(b, 3, 6, 3))
    return net.model(net.conv(x, 6, 4), net.conv(x, 6, 4), net.conv(x, 6, 5))


def with_an_island():
    net = Net()
    x = net.conv(net.Sin(net.input(1, 3, 8, 8)), 3, 8, 3)
    y = net.conv(net.Softmax(x, axis=2), 8, 8, 3)
    return net.model(net.Softmax(y, axis=1), x, net.conv(y, 8, 2))


def segment_of(loaded):
    return next(x.operator for x in loaded.model.graph.nodes if type(x.operator) is ForeignSegment)


def kinds(pipeline):
    return [x.kind() for x in pipeline.operators]


def rows(detections):
    return [(int(x.class_id), x.score, *np.ravel(x.bbox).tolist()) for x in detections]


@pytest.fixture(scope="module")
def twins_axm(tmp_path_factory):
    with voyager.installed():
        return build(twins(), tmp_path_factory.mktemp("twins"))


class TestContract(BackendContract):
    @pytest.fixture
    def backend(self):
        with voyager.installed():
            yield get_backend("metis")

    @pytest.fixture
    def segment(self, backend, twins_axm):
        return segment_of(op.load(twins_axm, trust=True))


def test_the_demo_finds_its_shapes_fused_and_unfused(tmp_path):
    scenes = [draw_scene(seed).image for seed in range(100, 108)]
    prepare, scene = preprocessing(Preset.ultralytics, SIZE, SIZE), draw_scene(4)
    with on_the_board(cuts=True) as sdk:
        loaded = op.load(build(MODEL, tmp_path, scenes, preprocess=prepare), trust=True)
        unfused = whole_pipeline(loaded)
        fused = unfused.optimized()
        sdk.runs.clear()
        found = rows(fused(scene.image))
        assert found == rows(unfused(scene.image))
    assert len(sdk.runs) == 2
    assert len(found) == len(scene.boxes)
    for shape, box in zip(scene.classes, scene.boxes / (640, 480, 640, 480), strict=True):
        assert any(row[0] == shape and np.abs(row[2:] - box).max() < 0.02 for row in found)
    steps = " ".join(kinds(fused))
    assert "image_to_device foreign_segment decode_survivors" in steps, steps


@pytest.mark.parametrize("cuts", [False, True])
@pytest.mark.parametrize(("make", "segments"), [(twins, 1), (with_an_island, 2)])
def test_results_are_those_of_the_source(make, segments, cuts, tmp_path):
    model = make()
    samples = samples_for(model, 40)
    with on_the_board(cuts=cuts) as sdk:
        loaded = op.load(build(model, tmp_path, samples), trust=True)
        for pipeline in (loaded, loaded.optimized(), pickle.loads(pickle.dumps(loaded))):
            assert_near(outputs_of(pipeline, samples[0]), run_source(model, samples[0]), 0.05)
    assert list(map(len, sdk.calibrations)) == [40] * segments


def test_a_postamble_kernel_gets_the_outputs_in_the_model_s_order(tmp_path):
    net = Net()
    x = net.conv(net.input(1, 3, 8, 8), 3, 6, 3)
    model = net.model(*(net.conv(x, 6, channels) for channels in (4, 7, 5)))
    with voyager.installed(cuts=True):
        tail = DefaultPostamble(op.load(build(model, tmp_path), trust=True).model.graph)
    assert [source.info.unpadded_shape[3] for source in tail.sources] == [4, 7, 5]


def test_the_vendor_s_compiler_leaves_the_working_folder_alone(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with voyager.installed():
        build(twins(), Path())
    assert [path.name for path in Path.cwd().iterdir()] == ["m.axm"]


@pytest.mark.parametrize(("told", "model"), [("232p", "232p"), ("m2", ""), (None, "")])
def test_the_vendor_tells_a_board_s_model(told, model):
    with voyager.installed(board_model=told):
        assert [device.model for device in get_backend("metis").devices()] == [model]
        assert not model or DeviceConfig({model: BoardConfig(mvm_limitation=50)})


def test_a_board_with_one_clock_gets_it_back():
    metis = get_backend("metis")
    with voyager.installed(has_core_clocks=False) as sdk:
        (device,), seen = metis.devices(), []
        for core, value in ((0, 400), (1, 600), (0, 800), (1, 800)):
            assert metis.read_setting(device, 2, "clock") == 800
            metis.write_setting(device, core, "clock", value)
            assert metis.read_setting(device, core, "clock") == value
            seen.append(sdk.settings["clock_profile"])
    assert seen == [400, 400, 600, 800]


def test_each_run_is_under_its_model_s_settings(twins_axm, monkeypatch):
    monkeypatch.setenv("AXELERA_CONFIGURE_BOARD", "400")
    (sample, *_) = samples_for(twins())
    with on_the_board(polls=2) as sdk:
        before = dict(sdk.settings)
        configs = [DeviceConfig({"110m": BoardConfig(mvm_limitation=x)}) for x in (40, 70)]
        models = [op.load(twins_axm, trust=True, device_config=x) for x in (*configs, None)]
        for model in models * 2:
            model(*sample)
    assert [run[1:] for run in sdk.runs] == [(40, 400), (70, 400), (100, 400)] * 2
    assert sdk.settings == before


def test_settings_that_are_refused_or_never_settle(monkeypatch):
    metis = get_backend("metis")
    monkeypatch.setattr(metis, "setting_timeout", 0.02)
    with voyager.installed(polls=math.inf):
        (device,) = metis.devices()
        with pytest.raises(ValueError, match="clock_profile_core_1 cannot be 123"):
            metis.write_setting(device, 1, "clock", 123)
        with pytest.raises(TimeoutError, match="mvm_utilisation_core_2=50 is still pending"):
            metis.write_setting(device, 2, "mvm_limitation", 50)


def test_vendor_failures_name_the_cause_and_leave_nothing_held(twins_axm):
    metis = get_backend("metis")
    with voyager.installed(failure="InternalError") as sdk:
        segment, (device,) = segment_of(op.load(twins_axm, trust=True)), metis.devices()
        sdk.reserved.add(3)  # By another process.
        with pytest.raises(RuntimeError, match=r"DeviceInUse.*stop the process"):
            metis.load(segment, device, (0,))
        sdk.reserved.remove(3)
        stale = replace(segment, inputs=tuple(replace(x, scale=7.0) for x in segment.inputs))
        with pytest.raises(ValueError, match="load it from its file"):
            metis.load(stale, device, (0,))
        with (
            closing(metis.load(segment, device, (2,))) as instance,
            pytest.raises(RuntimeError, match=r"core 2 of metis-0:3:0 \(InternalError"),
        ):
            instance.run(*(info.blank() for info in segment.inputs))


def test_without_the_sdk_errors_say_what_to_install(tmp_path, monkeypatch):
    with voyager.installed():
        path = build(with_an_island(), tmp_path, config=replace(METIS, model_name="unloaded"))
    for part in ("compiler", "runtime"):
        monkeypatch.setitem(sys.modules, f"axelera.{part}", None)
    with pytest.raises(CompileError, match="install axelera-devkit"):
        compiler.quantize(twins(), samples_for(twins()), METIS)
    with pytest.raises(FormatError, match="install axelera-rt"):
        op.load(path, trust=True)
    assert compiler.check(twins(), METIS).segments == 1


def test_several_cores_for_one_frame_are_refused():
    with voyager.installed(), pytest.raises(CompileError, match="core_allocation"):
        compiler.quantize(twins(), samples_for(twins()), replace(METIS, aipu_cores_used=2))


def test_files_and_packages_need_trust(twins_axm, tmp_path):
    (sample, *_) = samples_for(twins())
    with on_the_board():
        loaded = op.load(twins_axm, trust=True)
        with pytest.warns(UserWarning, match="trust=True"):
            op.seq(loaded).save_axe(tmp_path / "p.axe")
        for path in (twins_axm, tmp_path / "p.axe"):
            with pytest.raises(FormatError, match=r"another compiler.*trust=True"):
                op.load(path)
        np.testing.assert_equal(op.load(tmp_path / "p.axe", trust=True)(*sample), loaded(*sample))


def test_the_cache_is_by_content_and_mends_itself():
    files = {"model.json": b"{}", "kernels/a.bin": b"a"}
    folder = unpacked(files)
    (folder / "kernels/a.bin").write_bytes(b"damaged")
    assert unpacked(files) == folder != unpacked(files | {"model.json": b"[]"})
    assert (folder / "kernels/a.bin").read_bytes() == b"a"
