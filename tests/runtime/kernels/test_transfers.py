"""The native transfers give the bits of their NumPy operators."""

import numpy as np
import pytest

from axfuse.ir.dialects.device.boundary import TensorInfo
from axfuse.ir.dialects.fused.transfers import DepadDequantize, QuantizePad
from axfuse.runtime.jit.isa import ISAS
from axfuse.runtime.kernels.transfers import depad_dequantize_kernel, quantize_pad_kernel
from support.programs import codes, reach

every_isa = pytest.mark.parametrize(
    "isa", [isa for isa in ISAS.values() if isa.runs_here], ids=lambda isa: isa.name
)


def padded_info(rng, width, channels, dtype=np.int8):
    padding = ((0, 0), (1, 0), (2, 1), (1, 2))
    scale = rng.choice(np.array([0.25, 0.5, 0.013], np.float32), channels)
    shape = (2, 4, width + 3, channels + 3)
    return TensorInfo("x", shape, padding, scale, codes(rng, channels, dtype), dtype)


@every_isa
@pytest.mark.parametrize(("width", "channels"), [(1, 1), (17, 3), (10, 8), (35, 14)])
@pytest.mark.parametrize("dtype", [np.int8, np.int16])
def test_both_ways_match_numpy(isa, width, channels, dtype):
    rng = np.random.default_rng(0)
    info = padded_info(rng, width, channels, dtype)
    x = (rng.integers(-600 * reach(dtype), 600 * reach(dtype), info.float_type.dims) / 8).astype(
        np.float32
    )
    x.flat[:2] = np.inf, -np.inf
    there, back, buffer = QuantizePad(info), DepadDequantize(info), codes(rng, info.shape, dtype)
    np.testing.assert_array_equal(quantize_pad_kernel(there, isa)(x), there(x), strict=True)
    np.testing.assert_array_equal(
        depad_dequantize_kernel(back, isa)(buffer), back(buffer), strict=True
    )


@every_isa
@pytest.mark.parametrize("place", [(0, 2, 1, 3), (1, 13, 2, 34)])
def test_nan_is_refused_wherever_it_is(isa, place):
    info = padded_info(np.random.default_rng(0), 35, 14)
    x = np.zeros(info.float_type.dims, np.float32)
    x[place] = np.nan
    with pytest.raises(ValueError, match="NaN"):
        quantize_pad_kernel(QuantizePad(info), isa)(x)
