from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from axfuse.runtime import BoardConfig, scheduler
from axfuse.runtime.backends import Device
from axfuse.runtime.device_config import board_model, env_override
from support.devices import cores, frame, limited

VARIABLE = "AXELERA_CONFIGURE_BOARD"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", (True, None, None)),
        ("1", (True, None, None)),
        (",", (True, None, None)),
        ("0", (False, None, None)),
        ("400", (True, 400, None)),
        ("400,", (True, 400, None)),
        (",90", (True, None, 90)),
        ("400,90", (True, 400, 90)),
    ],
)
def test_the_variable(monkeypatch, text, expected):
    monkeypatch.setenv(VARIABLE, text)
    assert env_override() == expected


@pytest.mark.parametrize("text", ["on", "-400", "400,90,1", ",0", ",101", "0,90", "4.5", "4 00"])
def test_a_bad_variable_is_an_error(monkeypatch, text):
    monkeypatch.setenv(VARIABLE, text)
    with pytest.raises(ValueError, match=VARIABLE):
        env_override()


def test_the_form_factor_stands_in_for_an_unknown_model():
    assert [board_model(Device("x", model, "m2", 4)) for model in ("113m", "")] == ["113m", "m2"]


@pytest.mark.parametrize(
    ("variable", "ours", "clock", "limit", "writes"),
    [
        ("", None, 800, 30, 1),
        ("", limited(60), 800, 60, 1),
        ("", limited(None), 800, 30, 1),
        ("", limited(60, "113m"), 800, 30, 1),
        ("400", limited(60), 400, 60, 2),
        (",90", limited(60), 800, 90, 1),
        ("800,100", limited(60), 800, 100, 0),
        ("0", limited(60), 800, 100, 0),
    ],
)
def test_the_first_answer_wins(load, monkeypatch, variable, ours, clock, limit, writes):
    monkeypatch.setenv(VARIABLE, variable)
    model, core = load(device_config=limited(30)), cores()[0]
    with scheduler.create(device_config=ours):
        model(frame(0)), model(frame(1))
        assert (core.settings, core.writes) == ({"clock": clock, "mvm_limitation": limit}, writes)
    assert (core.settings, core.writes) == ({"clock": 800, "mvm_limitation": 100}, 2 * writes)


def test_a_shared_core_follows_its_model(load, on_run):
    seen, core = [], cores()[0]
    core.settings["mvm_limitation"] = 77
    on_run(lambda _, held: seen.append([x.settings["mvm_limitation"] for x in held]))
    a, same, plain = (load(width=4, device_config=x) for x in (limited(30), limited(30), None))
    with scheduler.create():
        for model in (plain, a, same, plain, a):
            model(frame(0))
        a.device_config = limited(40)
        a(frame(0))
        assert core.writes == 4
    before = [77, 100, 100, 100]
    assert seen == [before, [30] * 4, [30] * 4, before, [30] * 4, [40] * 4]
    assert [x.settings["mvm_limitation"] for x in cores()] == before


def test_an_edit_of_the_boards_is_checked_and_applied(load):
    model, core = load(device_config=(config := limited(30))), cores()[0]
    model(frame(0))
    config.boards["110m"] = BoardConfig(40)
    with pytest.raises(ValueError, match="form factor"):
        config.boards.update(m2=BoardConfig(50))
    model(frame(0))
    assert (core.settings["mvm_limitation"], core.writes) == (40, 2)


def test_eight_threads_get_serial_results_under_each_model_s_settings(load, on_run):
    models = [load(0, device_config=limited(30)), load(1, device_config=limited(70)).optimized()]
    frames = [frame(seed) for seed in range(61)]
    expected = [[model(x) for x in frames] for model in models]
    programs = [
        next(x.program for x in model.operators if hasattr(x, "program")) for model in models
    ]
    seen = []
    on_run(lambda segment, held: seen.append((segment.program, held[0].settings["mvm_limitation"])))

    def call_many(thread):
        choices = np.random.default_rng(thread).integers(0, (2, len(frames)), (500, 2))
        return sum(np.array_equal(models[m](frames[i]), expected[m][i]) for m, i in choices)

    with scheduler.create(), ThreadPoolExecutor(8) as pool:
        assert list(pool.map(call_many, range(8))) == [500] * 8
    assert len(seen) == 4000
    assert set(seen) == {(programs[0], 30), (programs[1], 70)}
    assert [x.settings["mvm_limitation"] for x in cores()] == [100] * 4
