"""The transformer written out head by head in NumPy, and models whose every weight matters."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from scipy import special, stats

from iclab.core.transformer import Transformer


def scramble(like, seed=0):
    rng = np.random.default_rng(seed)
    return jax.tree.map(lambda leaf: jnp.asarray(rng.normal(0, 0.5, leaf.shape), "float32"), like)


def scrambled(architecture):
    return scramble(eqx.filter_eval_shape(Transformer, jax.random.key(0), architecture))


def forward(model, tokens, temperatures):
    model = jax.tree.map(lambda leaf: np.asarray(leaf, np.float64), model)
    size = model.architecture

    def norm(layer, x):
        if not size.norm:
            return x
        standard = (x - x.mean(1)[:, None]) / np.sqrt(x.var(1) + 1e-5)[:, None]
        return standard * layer.scale + layer.shift

    def dense(layer, x):
        return x @ layer.weight + layer.bias

    def attention(block, x, taus):
        parts = dense(block.query, x), x @ block.key, dense(block.value, x)
        heads = []
        for tau, q, k, v in zip(taus, *(np.hsplit(p, size.heads) for p in parts), strict=True):
            scores = q @ k.T / (tau * np.sqrt(q.shape[1]))
            rows = []
            for i, row in enumerate(scores):
                seen = row[: i + 1] if size.causal else row
                weights = special.softmax(seen) if size.attention == "softmax" else seen / len(seen)
                rows.append(weights @ v[: len(seen)])
            heads.append(np.array(rows))
        return dense(block.output, np.hstack(heads))

    def feed_forward(block, x):
        hidden = dense(block.expand, x)
        return dense(block.contract, hidden * stats.norm.cdf(hidden))

    x = tokens @ model.embedding + (model.positions[: len(tokens)] if size.positions else 0)
    for block, taus in zip(model.blocks, temperatures, strict=True):
        if size.pre_norm:
            x = x + attention(block, norm(block.attention_norm, x), taus)
            if size.feed_forward:
                x = x + feed_forward(block, norm(block.feed_forward_norm, x))
        else:
            x = norm(block.attention_norm, x + attention(block, x, taus))
            if size.feed_forward:
                x = norm(block.feed_forward_norm, x + feed_forward(block, x))
    return dense(model.readout, norm(model.final_norm, x) if size.pre_norm else x)
