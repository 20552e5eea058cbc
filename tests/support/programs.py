"""Random device programs, with awkward shapes and extreme values."""

import numpy as np
from hypothesis import strategies as st

from axfuse.ir.dialects.device import layers
from axfuse.ir.dialects.device.boundary import DeviceSegment, TensorInfo
from axfuse.ir.dialects.device.formula import OPERATIONS, UNARY, Formula, Step
from axfuse.ir.dialects.tensor.windows import Window
from axfuse.ir.graph import Builder
from axfuse.ir.types import code_range, tensor

NO_PADDING = ((0, 0),) * 4
CHANNEL_COUNTS = (1, 2, 3, 4, 5, 8, 12, 16, 17, 24, 32, 33, 48, 64, 67, 80, 130)
ODD_FLOATS = np.array([0, -0.0, 0.5, -1, 1e-42, 3e38, np.inf, -np.inf, np.nan], np.float32)


def floats(*numbers):
    return np.array(numbers, np.float32).ravel()


def codes(rng, shape, dtype=np.int8, symmetric=False):
    """Uniform codes, or one time in four only the two extremes."""
    lowest, highest = code_range(dtype)
    if rng.random() < 0.25:
        return rng.choice(np.array([lowest + symmetric, highest], dtype), shape)
    return rng.integers(lowest + symmetric, highest + 1, shape, dtype)


def reach(dtype):
    """The range of `dtype`, as a multiple of int8's."""
    return 256 ** (np.dtype(dtype).itemsize - 1)


def formula(rng, inputs, channels, spread=100.0, dtype=np.int8, others=None):
    """Every input counts, and most results are in range if the first spreads about so far.

    `others` has the dtypes of the other inputs, unless they are int8.
    """
    steps = []

    def add(operation, *operands):
        steps.append(Step(operation, operands))
        return inputs + len(steps) - 1

    def constant(low, high):
        return floats(rng.uniform(low, high, rng.choice([1, channels])))

    result = add("mul", 0, constant(30 / spread, 60 / spread))
    if rng.random() < 0.4:
        power = add("exp2", add("mul", result, constant(-0.1, -0.01)))
        result = add("div", result, add("add", power, floats(1)))
    for other, kind in enumerate(others or [np.int8] * (inputs - 1), 1):
        result = add("add", result, add("mul", other, constant(-0.5, 0.5) / reach(kind)))
    if rng.random() < 0.3:
        operation = rng.choice(sorted(OPERATIONS))
        operands = [result, floats(rng.choice(ODD_FLOATS, channels))][:: rng.choice([1, -1])]
        result = add(str(operation), *([result] if operation in UNARY else operands))
    result = add("sub", result, constant(-20, 20))
    if reach(dtype) > 1:
        add("mul", result, floats(reach(dtype)))
    return Formula(tuple(steps), dtype)


def conv(rng, depth, channels, window, others=(), depthwise=False, dtypes=(np.int8,) * 3):
    """`dtypes` are those of the input, the weights and the result; `others`, of further inputs."""
    source, weights, result = dtypes
    shape, gain = (
        (channels, *window.kernel, 1 if depthwise else depth),
        reach(source) * reach(weights),
    )
    weight = codes(rng, shape, weights, symmetric=True)
    spread = 8000 * gain * weight[0].size ** 0.5
    bias = rng.integers(-spread, spread, channels, np.int32 if gain == 1 else np.int64)
    finish = formula(rng, 1 + len(others), channels, spread, result, others)
    zero_point = codes(rng, depth, source)
    if zero_point[0] % 2:  # As after a ReLU.
        zero_point = zero_point // 16 - 120 * reach(source)
    return layers.Conv(weight, bias, zero_point, window, finish, depthwise)


def window(rng, size):
    def pair(*choices):
        return tuple(map(int, rng.choice(choices, 2)))

    kernel, strides, dilations = pair(1, 1, 2, 3, 3, 5, 8), pair(1, 1, 2, 3), pair(1, 1, 1, 2, 3)
    before, after = pair(0, 0, 1, 2, 4), pair(0, 0, 1, 3)
    spans = map(Window(kernel, dilations=dilations).span, (0, 1))
    after = (
        max(a, span - n - b) for a, span, n, b in zip(after, spans, size, before, strict=False)
    )
    return Window(kernel, strides, (*before, *after), dilations)


def segment_of(builder, outputs, rng=None):
    """With `rng`, the buffers get random padding and zero points."""

    def info(value):
        padding, zero_point = NO_PADDING, 0
        if rng is not None:
            sides = rng.choice([0, 0, 0, 1, 2], (3, 2)).tolist()
            sides[2][1] += int(rng.choice([0, -value.type.dims[3] % 4, -value.type.dims[3] % 64]))
            padding = ((0, 0), *map(tuple, sides))
            zero_point = codes(rng, value.type.dims[3], value.type.dtype)
        shape = tuple(n + sum(pads) for n, pads in zip(value.type.dims, padding, strict=True))
        return TensorInfo("tensor", shape, padding, 1.0, zero_point, value.type.dtype)

    program = builder.finish(*outputs)
    return DeviceSegment(program, tuple(map(info, program.inputs)), tuple(map(info, outputs)))


def single_layer(layer, *shapes, rng=None, dtype=np.int8):
    builder = Builder()
    inputs = [builder.input(tensor(dtype, *shape)) for shape in shapes]
    return segment_of(builder, [builder.add(layer, *inputs)], rng)


def buffers_for(segment, rng):
    """Even the padding is random, since no result may depend on it."""
    return [codes(rng, info.shape, info.dtype) for info in segment.inputs]


class RandomProgram:
    """Each method in `KINDS` appends a layer that reads `x`."""

    KINDS = (
        *("dense", "dense_3x3", "depthwise", "elementwise", "max_pool", "average_pool"),
        *("concat", "split_and_join", "channels", "sample", "interpolate", "depth_to_space"),
    )

    def __init__(self, rng, batch, dtypes=(np.int8,)):
        self.rng, self.batch, self.builder, self.values = rng, batch, Builder(), []
        self.dtypes = dtypes

    def dtype(self):
        return self.dtypes[0] if len(self.dtypes) == 1 else self.pick(self.dtypes)

    def tensor(self, *size, dtype=None):
        """A value of this size that exists already, or else a new input."""
        dtype = self.dtype() if dtype is None else dtype
        known = [x for x in self.values if (x.type.dtype, x.type.dims[1:]) == (dtype, size)]
        if known and self.rng.random() < 0.8:
            return self.pick(known)
        self.values.append(self.builder.input(tensor(dtype, self.batch, *size)))
        return self.values[-1]

    def pick(self, choices):
        return choices[self.rng.integers(len(choices))]

    def add(self, layer, *inputs):
        self.values.append(self.builder.add(layer, *inputs))
        return self.values[-1]

    def formula(self, inputs, channels, spread):
        first, *others = (x.type.dtype for x in inputs)
        return formula(self.rng, len(inputs), channels, spread * reach(first), self.dtype(), others)

    def dense(self, x, size, slide=None, depthwise=False):
        slide = slide or window(self.rng, size)
        channels = size[2] if depthwise else self.pick(CHANNEL_COUNTS)
        result = (*slide.output_size(size), channels)
        others = [self.tensor(*result) for _ in range(self.pick((0, 0, 1, 2)))]
        dtypes, kinds = (x.type.dtype, self.dtype(), self.dtype()), [y.type.dtype for y in others]
        self.add(conv(self.rng, size[2], channels, slide, kinds, depthwise, dtypes), x, *others)

    def dense_3x3(self, x, size):
        pads = self.pick(((1, 1, 1, 1), (2, 0, 0, 3)))
        self.dense(x, size, Window((3, 3), self.pick(((1, 1), (2, 2))), pads))

    def depthwise(self, x, size):
        self.dense(x, size, depthwise=True)

    def elementwise(self, x, size):
        sizes = [[self.pick((n, n, 1)) for n in size] for _ in range(self.pick((0, 1, 2)))]
        inputs = [x, *(self.tensor(*other) for other in sizes)][:: self.pick((1, -1))]
        self.add(layers.Map(self.formula(inputs, size[2], 100)), *inputs)

    def max_pool(self, x, size):
        self.add(layers.MaxPool(window(self.rng, size)), x)

    def average_pool(self, x, size):
        slide = self.pick((window(self.rng, size), Window(size[:2])))
        divisors = self.rng.integers(1, 1 + np.prod(slide.kernel), slide.output_size(size))
        zero_point, finish = codes(self.rng, size[2], x.type.dtype), self.formula([x], size[2], 300)
        self.add(layers.AveragePool(zero_point, slide, divisors.astype(np.float32), finish), x)

    def concat(self, x, size):
        fitting = [
            y for y in self.values if (y.type.dtype, y.type.dims[1:3]) == (x.type.dtype, size[:2])
        ]
        self.add(layers.Concat(), *(self.pick(fitting) for _ in range(self.pick((0, 1, 2)))), x)

    def split_and_join(self, x, size):
        cuts = sorted({0, size[2] // 2, size[2]})
        halves = [self.add(layers.Channels(*cuts[i : i + 2]), x) for i in range(len(cuts) - 1)]
        self.add(
            layers.Concat(),
            self.tensor(*size, dtype=x.type.dtype),
            *halves[:: self.pick((1, 1, -1))],
        )

    def channels(self, x, size):
        start, stop = sorted(self.rng.choice(size[2] + 1, 2, replace=False).tolist())
        self.add(layers.Channels(start, stop), x)

    def sample(self, x, size):
        axes = (self.rng.integers(-1, n, self.pick((1, 6, 13)), np.int32) for n in size[:2])
        self.add(layers.Sample(*axes, codes(self.rng, size[2], x.type.dtype)), x)

    def interpolate(self, x, size):
        lasts = ((n - 1) * layers.INTERPOLATION_UNIT for n in size[:2])
        axes = (np.linspace(0, last, self.pick((1, 6, 13))).astype(np.int32) for last in lasts)
        self.add(layers.Interpolate(*axes, self.formula([x], size[2], 1e8)), x)

    def depth_to_space(self, x, size):
        blocks = [(h, w) for h in (1, 2, 3) for w in (1, 2) if size[2] % (h * w) == 0]
        self.add(layers.DepthToSpace(*self.pick(blocks)), x)


@st.composite
def segments(
    draw,
    kinds=RandomProgram.KINDS,
    max_layers=6,
    dtypes=(np.int8,),
    first=None,
    maker=RandomProgram,
):
    """A segment, and buffers to call it with. Its tensors and weights have any of `dtypes`."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    program = maker(rng, draw(st.sampled_from((1, 1, 2, 3))), dtypes)
    sides = rng.integers(1, 24 // program.batch + 4, 2).tolist()
    program.tensor(*sides, program.pick(CHANNEL_COUNTS), dtype=first)
    for kind in draw(st.lists(st.sampled_from(kinds), min_size=1, max_size=max_layers)):
        x = program.pick(program.values[-3:])
        getattr(program, kind)(x, x.type.dims[1:])
    read = {value for node in program.builder.nodes for value in node.inputs}
    outputs = [value for value in program.values if value not in read]
    outputs += [program.pick(program.values) for _ in range(draw(st.integers(0, 2)))]
    segment = segment_of(program.builder, outputs, rng)
    return segment, buffers_for(segment, rng)


def chain(side=96, layers=6):
    """Convolutions that each need rows from their neighbours' bands, and an input for them."""
    rng, builder = np.random.default_rng(0), Builder()
    x = builder.input(tensor(np.int8, 1, side, side, 32))
    for _ in range(layers):
        x = builder.add(conv(rng, 32, 32, Window((3, 3), pads=(1, 1, 1, 1))), x)
    segment = segment_of(builder, [x])
    return segment, rng.integers(-128, 128, segment.inputs[0].shape, np.int8)
