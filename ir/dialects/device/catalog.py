"""Every layer that a device program may hold."""

from axfuse.ir.dialects.device import indexing, layers, products, reductions

CONVOLUTIONAL = (
    layers.Conv,
    layers.Map,
    layers.MaxPool,
    layers.AveragePool,
    layers.Concat,
    layers.Channels,
    layers.Sample,
    layers.Interpolate,
    layers.DepthToSpace,
)
"""Those of `.axm` 1.0."""

LAYERS = (
    *CONVOLUTIONAL,
    indexing.Gather,
    indexing.Constant,
    reductions.Normalize,
    reductions.Reduce,
    reductions.Softmax,
    products.MatMul,
    products.Attention,
)
