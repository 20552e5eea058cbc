"""What a segment must keep to, or its file will not load. The compiler splits what goes beyond."""

MAX_LAYERS = 20_000
MAX_INPUTS = 1024
"""Of one layer."""
MAX_REGISTERS = 256
"""A layer's inputs and its formula's steps, together."""
MAX_WINDOW = 2**20
"""A window's kernel, stride, padding or dilation."""
MAX_BLOCK = 4096
"""The pixels in a block of `DepthToSpace`."""
