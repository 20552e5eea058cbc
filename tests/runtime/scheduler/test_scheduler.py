import gc
import os
import pickle
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import numpy as np
import pytest

from axfuse.runtime import emulator, op, profile, profiling, scheduler
from axfuse.runtime.emulator.run.thread_pool import POOL
from axfuse.runtime.formats import axm
from support.devices import cores, frame, limited

X = frame(0)


def test_a_block_s_scheduler_is_current_in_every_thread():
    default = scheduler.current()
    with ThreadPoolExecutor(1) as pool, scheduler.create() as ours:
        assert pool.submit(scheduler.current).result() is scheduler.current() is ours
    assert scheduler.current() is default is not ours


@pytest.mark.parametrize("devices", ["1", "emulator-1", " 1, emulator-1"])
def test_devices_are_chosen_by_index_or_name(load, monkeypatch, devices):
    monkeypatch.setenv("AXFUSE_EMULATOR", "110m,113m")
    with scheduler.create(devices) as ours:
        load()(X)
        assert [device.model for device in ours.devices] == ["113m"]
    assert [core.runs for core in cores()] == [0, 0, 0, 0, 1, 0, 0, 0]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"devices": "0,1"}, "no device '1'.* 0 or emulator-0"),
        ({"devices": ""}, "no device ''"),
        ({"num_workers": 0}, "num_workers must be"),
        ({"device_config": {}}, "must be a DeviceConfig"),
    ],
)
def test_bad_arguments_are_errors(arguments, message):
    with pytest.raises(ValueError, match=message), scheduler.create(**arguments):
        pass


def test_two_schedulers_never_hold_one_board(load, monkeypatch):
    monkeypatch.setenv("AXFUSE_EMULATOR", "110m,113m")
    model = load()
    with scheduler.create("0") as outer:
        for devices in (None, "0,1"):
            with pytest.raises(RuntimeError, match="holds emulator-0"), scheduler.create(devices):
                pass
        with scheduler.create("1"):
            model(X)
        assert scheduler.current() is outer
        model(X)
    assert [core.runs for core in cores()] == [1, 0, 0, 0] * 2


def test_copies_count_once_and_a_collected_model_gives_its_cores_back(load):
    first, second = load(core_allocation=3), load(1, core_allocation=2)
    forms = [first, first.copy(), first.optimized(), op.seq(first)]
    for form in forms:
        form(X)
    with pytest.raises(ValueError, match=r"5 cores \(3 for 'm0', 2 for 'm1'\)"):
        second(X)
    assert np.array_equal(first(X), load()(X))
    forms.append(forms)  # A cycle, which only the collector frees.
    del first, form, forms
    assert second(X).shape == X.shape


def test_each_load_of_a_file_counts_and_so_does_an_unpickled_one(load, tmp_path):
    axm.write(load().model, path := tmp_path / "m.axm")
    first = op.load(path, core_allocation=3)
    first(X)
    for second in (op.load(path, core_allocation=3), pickle.loads(pickle.dumps(first))):
        with pytest.raises(ValueError, match="asks for 6 cores"):
            second(X)


def test_weights_are_packed_once_and_freed_with_their_model(load, monkeypatch):
    packed, pack = [], emulator.load

    def recording(segment):
        packed.append(weakref.ref(run := pack(segment)))
        return run

    monkeypatch.setattr(emulator, "load", recording)
    monkeypatch.setenv("AXFUSE_ISA", "generic")
    model, other = load(), load(1, core_allocation=1)
    model(X), other(X), model.optimized()(X), op.seq(model)(X)
    assert [core.runs for core in cores()] == [2, 2, 0, 0]
    assert len(packed) == 2
    del model
    gc.collect()
    assert [ref() is None for ref in packed] == [True, False]


@pytest.mark.parametrize(
    ("options", "workers", "at_once"),
    [({}, None, 4), ({}, 3, 3), ({"core_allocation": "50%"}, None, 2), ({"width": 3}, None, 1)],
)
def test_only_so_many_run_at_once(load, gate, options, workers, at_once):
    (entered, opened), model = gate, load(**options)
    with scheduler.create(num_workers=workers), ThreadPoolExecutor(6) as pool:
        calls = [pool.submit(model, X) for _ in range(6)]
        assert all(entered.acquire(timeout=10) for _ in range(at_once))
        assert not entered.acquire(timeout=0.1)
        opened.set()
        assert len({call.result().tobytes() for call in calls}) == 1


@pytest.mark.parametrize(
    ("allocation", "frames", "threads"), [(None, 20, 4), (2, 20, 8), (1, 20, 16), (None, 2, 8)]
)
def test_a_batch_s_running_frames_divide_all_threads(
    load, on_run, monkeypatch, allocation, frames, threads
):
    monkeypatch.setenv("AXFUSE_THREADS", "16")
    shares = set()

    def note_share(*_):
        with POOL.call() as share:
            shares.add(share)

    on_run(note_share)
    load(core_allocation=allocation).batch([X] * frames)
    assert shares == {threads}


def test_the_default_follows_a_change_of_emulated_boards(load, monkeypatch):
    model = load(device_config=limited(40, "113m"))
    model(X)
    monkeypatch.setenv("AXFUSE_EMULATOR", "113m")
    model.copy()(X)
    assert [core.settings["mvm_limitation"] for core in cores() if core.runs] == [40]


def test_create_drains_the_default_and_restores_its_settings(load, gate):
    (entered, opened), model, core = gate, load(device_config=limited(30)), cores()[0]
    with ThreadPoolExecutor(1) as pool:
        pool.submit(model, X)
        assert entered.acquire(timeout=10)
        threading.Timer(0.1, opened.set).start()
        with scheduler.create():
            assert (core.runs, core.settings["mvm_limitation"]) == (1, 100)
    model(X)
    assert (core.runs, core.settings["mvm_limitation"]) == (2, 30)


def test_calls_go_on_while_schedulers_come_and_go(load):
    model = load(device_config=limited(30))
    expected = model(X)
    with ThreadPoolExecutor(6) as pool:
        calls = [pool.submit(model, X) for _ in range(600)]
        for call in calls[::30]:
            with scheduler.create():
                call.result()
    assert all(np.array_equal(call.result(), expected) for call in calls)
    assert sum(core.runs for core in cores()) == 601


def test_a_failed_run_frees_its_core(load, on_run):
    model, attempts = load(core_allocation=1), count()
    on_run(lambda *_: 1 / next(attempts))
    with pytest.raises(ZeroDivisionError):
        model(X)
    assert model(X).shape == X.shape


def test_waiting_for_a_core_is_not_timed(load, gate, monkeypatch):
    (entered, opened), model, now = gate, load(core_allocation=1), [0]
    monkeypatch.setattr(profiling, "time", type("Clock", (), {"perf_counter": lambda: now[0]}))
    with ThreadPoolExecutor(2) as pool:
        pool.submit(model, X)
        assert entered.acquire(timeout=10)
        with profile() as times:
            waiter = pool.submit(model, X)
            while not (scheduler.current()._queue._waiting or waiter.done()):
                time.sleep(0.01)
            time.sleep(0.05)
            now[0] = 60
            opened.set()
            waiter.result()
    assert "device" in str(times).splitlines()[4]
    assert (times.host_seconds, times.device_seconds) == (0, 0)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_can_use_a_core_that_its_parent_was_using(load, gate):
    import multiprocessing

    (entered, opened), model = gate, load(core_allocation=1)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(model, X)
        assert entered.acquire(timeout=10)
        fork = multiprocessing.get_context("fork")
        child = fork.Process(target=lambda: (opened.set(), model(X)), daemon=True)
        child.start()
        child.join(10)
        opened.set()
    assert child.exitcode == 0
