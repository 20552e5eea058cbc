"""The contract that every back end must keep, as tests for pytest to collect."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import numpy as np
import pytest

from axfuse.ir.dialects.device.boundary import Segment
from axfuse.ir.types import Array, code_range
from axfuse.runtime.backends.base import Backend, Instance
from axfuse.runtime.device_config import SETTINGS

__all__ = ["BackendContract"]


class BackendContract:
    """Subclass it as `Test...`, with the fixtures `backend` and `segment` (for one core)."""

    def test_it_and_its_target_have_one_name(self, backend: Backend) -> None:
        assert backend.name == backend.target.name

    def test_it_lists_the_same_distinct_boards_each_time(self, backend: Backend) -> None:
        devices = list(backend.devices())
        assert devices == list(backend.devices())
        assert len({device.name for device in devices}) == len(devices) > 0
        for device in devices:
            assert device.cores >= 1 and device.form_factor and "," not in device.name
            assert device.model in {"", *backend.board_models}

    def test_it_describes_the_segment_s_buffers(self, backend: Backend, segment: Segment) -> None:
        sides = zip(backend.describe(segment), (segment.inputs, segment.outputs), strict=True)
        for described, declared in sides:
            for a, b in zip(described, declared, strict=True):
                assert (a.shape, a.padding) == (b.shape, b.padding)
                assert np.array_equal(a.quantization.scale, b.quantization.scale)
                assert np.array_equal(a.quantization.zero_point, b.quantization.zero_point)

    def test_it_gives_padded_int8_buffers(self, backend: Backend, segment: Segment) -> None:
        with _on_each_core(backend, segment) as (instance, *_):
            outputs = instance.run(*_inputs(segment, 0))
        assert [(y.dtype, y.shape) for y in outputs] == [
            (info.dtype, info.shape) for info in segment.outputs
        ]

    def test_a_run_leaves_other_buffers_alone(self, backend: Backend, segment: Segment) -> None:
        with _on_each_core(backend, segment) as (instance, *_):
            inputs = _inputs(segment, 0)
            outputs = instance.run(*inputs)
            kept = [y.copy() for y in outputs]
            instance.run(*_inputs(segment, 1))
            assert all(map(np.array_equal, outputs, kept))
        assert all(map(np.array_equal, inputs, _inputs(segment, 0)))

    def test_cores_agree_while_they_run_at_once(self, backend: Backend, segment: Segment) -> None:
        def results(instance: Instance) -> list[bytes]:
            runs = (instance.run(*_inputs(segment, seed)) for seed in range(8))
            pairs = (pair for run in runs for pair in zip(run, segment.outputs, strict=True))
            return [y[info.interior].tobytes() for y, info in pairs]

        with _on_each_core(backend, segment) as instances, ThreadPoolExecutor() as pool:
            expected = results(instances[0])
            assert list(pool.map(results, instances)) == [expected] * len(instances)

    def test_instances_share_a_core(self, backend: Backend, segment: Segment) -> None:
        device = backend.devices()[0]
        with closing(backend.load(segment, device, (0,))) as first:
            with closing(backend.load(segment, device, (0,))) as second:
                expected = second.run(*_inputs(segment, 0))
            second.close()  # Twice does no harm.
            outputs = zip(first.run(*_inputs(segment, 0)), expected, segment.outputs, strict=True)
            assert all(np.array_equal(a[x.interior], b[x.interior]) for a, b, x in outputs)

    def test_a_buffer_of_another_shape_is_refused(self, backend: Backend, segment: Segment) -> None:
        with _on_each_core(backend, segment) as (instance, *_), pytest.raises(Exception):  # noqa: B017
            instance.run(*(x[..., 1:] for x in _inputs(segment, 0)))

    @pytest.mark.parametrize("key", ["clock", *SETTINGS])
    def test_a_setting_belongs_to_one_core(self, backend: Backend, key: str) -> None:
        device = backend.devices()[0]

        def read() -> list[int]:
            return [backend.read_setting(device, core, key) for core in range(device.cores)]

        before = read()
        value = next(x for x in ((400, 200) if key == "clock" else (50, 25)) if x != before[0])
        try:
            backend.write_setting(device, 0, key, value)
            assert read() == [value, *before[1:]]
        finally:
            backend.write_setting(device, 0, key, before[0])
        assert read() == before


@contextmanager
def _on_each_core(backend: Backend, segment: Segment) -> Iterator[list[Instance]]:
    device = backend.devices()[0]
    with ExitStack() as stack:
        loaded = (backend.load(segment, device, (core,)) for core in range(device.cores))
        yield [stack.enter_context(closing(instance)) for instance in loaded]


def _inputs(segment: Segment, seed: int) -> Sequence[Array]:
    random = np.random.default_rng(seed)
    return [
        x.pad(random.integers(*code_range(x.dtype), x.unpadded_shape, x.dtype, endpoint=True))
        for x in segment.inputs
    ]
