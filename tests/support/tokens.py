"""Random device programs that also hold the layers for tokens."""

from functools import partial

import numpy as np

from axfuse.ir.dialects.device.indexing import Constant, Gather
from axfuse.ir.dialects.device.products import Attention, MatMul
from axfuse.ir.dialects.device.reductions import Normalize, Reduce, Softmax
from axfuse.ir.types import Quantization
from support import programs
from support.programs import codes, reach

ODD_SCALES = np.float32([0, 1e-42, 1e-25, 1e15, 3e38])


def quantization(rng, channels, dtype, odd=False):
    """Real values of a few units, or with `odd` some that overflow or vanish."""
    scale = (rng.uniform(0.002, 0.03, channels) / reach(dtype)).astype(np.float32)
    if odd:
        scale = np.where(rng.random(channels) < 0.3, rng.choice(ODD_SCALES), scale)
    return Quantization(scale, codes(rng, channels, dtype))


class TokenProgram(programs.RandomProgram):
    KINDS = (
        *("shuffle", "gather", "transpose", "constant", "normalize", "normalize_image"),
        *("reduce", "softmax", "matmul", "attention"),
    )

    def quantization(self, x):
        return quantization(self.rng, x.type.dims[3], x.type.dtype, self.rng.random() < 0.1)

    def finish(self, channels, spread):
        return programs.formula(self.rng, 1, channels, spread, self.dtype())

    def groups(self, channels):
        return self.pick([n for n in (1, 1, 2, 3, 4, 8, channels) if channels % n == 0])

    def some_ones(self, *shape):
        return [self.pick((n, 1)) for n in shape]

    def bias(self, *shape):
        if self.rng.random() < 0.4:
            return None
        bias = self.rng.normal(size=(*self.some_ones(*shape[:-1]), shape[-1]))
        return np.where(self.rng.random(bias.shape) < self.pick((0, 0.2, 0.9)), -np.inf, bias)

    def mask(self, rows, columns, length):
        """Its quantization, and a list of the inputs that it adds."""
        if self.rng.random() < 0.4:
            return None, []
        mask = self.tensor(*self.some_ones(rows, columns), length)
        return self.quantization(mask), [mask]

    def take(self, x, pixels, channels):
        fill = codes(self.rng, len(channels), x.type.dtype)
        self.add(Gather(np.int32(pixels), np.int32(channels), fill), x)

    def shuffle(self, x, size):
        """Channels from within a pixel."""
        order = np.arange(size[2]).reshape(self.groups(size[2]), -1)
        some = self.rng.integers(0, size[2], self.pick(programs.CHANNEL_COUNTS))
        channels = self.pick((order.T, order[::-1], order[:, ::2], np.roll(order, 3), some))
        pixels = size[2] * self.rng.permutation(size[0] * size[1]).reshape(size[1], size[0])
        self.take(x, np.where(self.rng.random(pixels.shape) < 0.1, -1, pixels), channels.ravel())

    def gather(self, x, size):
        """Runs from anywhere, which may cross from one pixel or row into the next."""
        half = (np.prod(size) + 1) // 2
        run = min(half, self.pick((1, 3, 8, 50)))
        starts = self.rng.integers(0, half - run + 1, (self.pick((1, 2, 9)), 1))
        pixels = self.rng.integers(-1, half, (self.pick((1, 3)), self.pick((1, 11))))
        self.take(x, pixels, (starts + np.arange(run)).ravel())

    def transpose(self, x, size):
        offsets = np.arange(np.prod(size)).reshape(size)
        self.take(x, offsets[:, 0], offsets[0, :, 0])

    def constant(self, x, size):
        known = self.add(Constant(codes(self.rng, size, x.type.dtype), self.batch))
        getattr(self, self.pick(("concat", "elementwise", "shuffle")))(known, size)

    def normalize(self, x, size, spatial=False):
        form = self.groups(size[2]), spatial, self.pick((True, True, False)), self.pick((0, 1e-5))
        self.add(Normalize.of(self.quantization(x), *form, self.finish(size[2], 1)), x)

    def normalize_image(self, x, size):
        self.normalize(x, size, spatial=True)

    def reduce(self, x, size):
        kind, groups = self.pick(("sum", "max")), self.groups(size[2])
        self.add(Reduce.of(self.quantization(x), kind, groups, self.finish(groups, 10)), x)

    def softmax(self, x, size):
        groups = self.groups(size[2])
        mask, masks = self.mask(*size[:2], size[2] // groups)
        finish = self.finish(size[2], 0.5)
        self.add(
            Softmax.of(self.quantization(x), groups, self.bias(*size), mask, finish), x, *masks
        )

    def keys(self, size):
        return self.tensor(size[0], self.pick((1, 2, 7, 16, 33, 49, 101)), size[2])

    def matmul(self, x, size):
        b, groups = self.keys(size), min(self.groups(size[2]), self.groups(size[2]))
        finish = self.finish(groups * b.type.dims[2], 40)
        self.add(MatMul.of(self.quantization(x), self.quantization(b), groups, finish), x, b)

    def attention(self, x, size):
        k, heads = self.keys(size), min(self.groups(size[2]), self.groups(size[2]))
        keys, channels = k.type.dims[2], heads * self.pick((1, 5, 16, 19, 64))
        inputs = x, k, self.tensor(size[0], keys, channels)
        bias, (mask, masks) = self.bias(size[0], heads, size[1], keys), self.mask(*size[:2], keys)
        form = heads, self.pick((0.02, -0.1, 1)), bias, mask, self.finish(channels, 3)
        self.add(Attention.of(*map(self.quantization, inputs), *form), *inputs, *masks)


segments = partial(programs.segments, dtypes=(np.int8, np.int16), maker=TokenProgram)
