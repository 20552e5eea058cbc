"""Small transformers, spelled in the ways that exporters write them."""

import numpy as np

from support.onnx_models import Net

TOKENS, WIDTH, HEADS = 10, 32, 2
LOWEST = float(np.finfo(np.float32).min)


def linear(n, x, reads=WIDTH, writes=WIDTH):
    return n.Add(n.MatMul(x, n.weights(reads, writes) / reads**0.5), n.weights(writes) / 4)


def layer_norm(n, x):
    return n.LayerNormalization(x, 1 + n.weights(WIDTH) / 4, n.weights(WIDTH) / 4)


def spelled_rms_norm(n, x):
    root = n.Sqrt(n.Add(n.ReduceMean(n.Pow(x, 2.0), [-1]), 1e-5))
    return n.Mul(n.Div(x, root), 1 + n.weights(WIDTH) / 4)


def spelled_layer_norm(n, x):
    return n.Add(spelled_rms_norm(n, n.Sub(x, n.ReduceMean(x, [-1]))), n.weights(WIDTH))


def inverse_root_norm(n, x):
    return n.Mul(x, n.Reciprocal(n.Sqrt(n.Add(n.ReduceMean(n.Mul(x, x), [-1]), 1e-5))))


def eager(n, q, k, v, mask):
    scores = n.Div(n.MatMul(q, n.Transpose(k, perm=[0, 1, 3, 2])), 4.0)
    return n.MatMul(n.Softmax(mask(scores)), v)


def sdpa(n, q, k, v, mask):
    scores = n.MatMul(n.Mul(q, 0.5), n.Mul(n.Transpose(k, perm=[0, 1, 3, 2]), 0.5))
    weights = n.Softmax(mask(scores))
    return n.MatMul(n.Where(n.IsNaN(weights), 0.0, weights), v)


def flattened(n, q, k, v, mask):
    """As a Softmax from before opset 13 is read."""
    scores = mask(n.Div(n.MatMul(q, n.Transpose(k, perm=[0, 1, 3, 2])), 4.0))
    return n.MatMul(n.Reshape(n.Softmax(n.Flatten(scores, axis=3)), n.Shape(scores)), v)


def einsum(n, q, k, v, mask):
    scores = n.Mul(n.Einsum(q, k, equation="bhid,bhjd->bhij"), 0.25)
    return n.Einsum(n.Softmax(mask(scores)), v, equation="bhij,bhjd->bhid")


def one_node(n, q, k, v, mask):
    return n.Attention(q, k, v, is_causal=1)


MASKS = {
    "none": lambda n, kept, x: x,
    "lowest": lambda n, kept, x: n.Add(x, n.Mul(n.Sub(1.0, n.Cast(kept, to=1)), LOWEST)),
    "-10000": lambda n, kept, x: n.Add(x, n.Mul(n.Sub(1.0, n.Cast(kept, to=1)), -1e4)),
    "-inf": lambda n, kept, x: n.Add(x, n.Where(n.Cast(kept, to=9), 0.0, -np.inf)),
    "boolean": lambda n, kept, x: n.Where(n.Cast(kept, to=9), x, LOWEST),
    "causal": lambda n, kept, x: n.Add(x, np.triu(np.full((TOKENS,) * 2, -np.inf, "f4"), 1)),
}


def block(n, x, norm=layer_norm, attend=eager, mask=lambda x: x):
    def by_head(y):
        return n.Transpose(n.Reshape(y, [0, TOKENS, HEADS, -1]), perm=[0, 2, 1, 3])

    y = attend(n, *(by_head(linear(n, x)) for _ in range(3)), mask)
    y = n.Reshape(n.Transpose(y, perm=[0, 2, 1, 3]), [0, TOKENS, WIDTH])
    x = norm(n, n.Add(x, linear(n, y)))
    return norm(n, n.Add(x, linear(n, n.Gelu(linear(n, x, writes=64)), reads=64)))


def encoder(norm=layer_norm, attend=eager, mask="none", batch=1, outlier=1):
    n = Net(23)
    words, kept = (
        n.input(batch, TOKENS, dtype=np.int64, name=x) for x in ("input_ids", "attention_mask")
    )
    table = n.weights(50, WIDTH)
    table[:, 3] *= outlier
    x, kept = n.Add(n.Gather(table, words), n.weights(1, TOKENS, WIDTH)), n.Unsqueeze(kept, [1, 2])
    for _ in range(2):
        x = block(n, x, norm, attend, lambda y: MASKS[mask](n, kept, y))
    lengths = n.random.integers(2, TOKENS + 1, (24, batch, 1))
    masks = (np.arange(TOKENS) < lengths).astype(np.int64)
    return n.model(linear(n, x)), list(
        zip(n.random.integers(0, 50, masks.shape), masks, strict=True)
    )
