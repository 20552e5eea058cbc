"""Random changes to bytes, and to parsed TOML or JSON."""

import copy

import numpy as np

from axfuse.ir.dialects.device.catalog import LAYERS
from axfuse.ir.dialects.device.formula import OPERATIONS
from axfuse.ir.operator import OPERATORS
from axfuse.runtime import op

NUMBERS = [-(2**63), -(2**31), -129, -1, 0, 1, 2, 3, 4, 8, 64, 128, 2**16, 2**31, 2**40, 2**63 - 1]
FLOATS = [0.0, -1.0, 0.5, 1e-60, 1e-42, 3e38, 1e300, np.inf, np.nan]
WORDS = [
    *("", "../x", "a\0", "int8", "int32", "float32", "object", "host", "device", "load", "1.1"),
    *("int16", "int64", "2.0", "sum"),
    *("step0.onnx", "step1.bin", *OPERATIONS, *(layer.kind() for layer in LAYERS)),
    *(kind for kind in sorted(OPERATORS) if kind in op.__all__),
]


def pick(rng, choices):
    return choices[rng.integers(len(choices))]


def damage(rng, content):
    content = bytearray(content)
    for _ in range(pick(rng, (1, 1, 2, 5))):
        # Half of the damage goes to the end, where an archive has its directory.
        at = len(content) - rng.integers(min(len(content), pick(rng, (500, 2**30))) + 1)
        if rng.random() < 0.7 and at < len(content):
            content[at] ^= 1 << rng.integers(8)
        else:
            content[at : at + pick(rng, (0, 1, 4, 2**30))] = pick(rng, (b"", b"\0", b"\xff" * 4))
    return bytes(content)


def slots_of(tree):
    """Every entry at any depth, as its holder and its key."""
    slots, pending = [], [tree]
    while pending:
        holder = pending.pop()
        keys = list(holder) if isinstance(holder, dict) else range(len(holder))
        slots += [(holder, key) for key in keys]
        pending += [holder[key] for key in keys if isinstance(holder[key], dict | list)]
    return slots


def mutate(rng, tree):
    """Change one entry of parsed TOML or JSON."""
    holder, key = pick(rng, slots := slots_of(tree))
    old, chance = holder[key], rng.random()
    if chance < 0.1:
        del holder[key]
    elif chance < 0.2 and isinstance(old, list):
        old += copy.deepcopy(old[-1:])
    elif chance < 0.3 or isinstance(old, dict | list | np.ndarray | None):
        kin = [x[k] for x, k in slots if k == key or chance < 0.25]
        holder[key] = copy.deepcopy(pick(rng, kin))
    elif isinstance(old, bool):
        holder[key] = not old
    elif isinstance(old, int):
        holder[key] = pick(rng, pick(rng, (NUMBERS, (old - 1, old + 1, old * 2))))
    else:
        holder[key] = pick(rng, FLOATS if isinstance(old, float) else WORDS)
