"""Trains a small byte-level transformer on a text with JAX, and saves its weights as a NumPy archive."""

import argparse
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from inputs import check_output, positive, read_lines

import freeride

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--text", required=True)
parser.add_argument("--output", type=Path, required=True)
parser.add_argument("--steps", type=positive, default=5000)
parser.add_argument("--batch", type=positive, default=64)
parser.add_argument("--context", type=positive, default=256)
parser.add_argument("--layers", type=positive, default=6)
parser.add_argument("--heads", type=positive, default=8, help="of 64 numbers each")
parser.add_argument("--rate", type=float, default=1e-3)
options = parser.parse_args()
text = np.frombuffer("\n".join(line for _, line in read_lines(options.text)).encode(), np.uint8)
if len(text) <= options.context:
    parser.error(f"{options.text} has {len(text)} bytes; give more text, or a shorter --context")
check_output(options.output)

width = 64 * options.heads
shapes = {"bytes": (256, width), "places": (options.context, width)}
for i in range(options.layers):
    shapes |= {f"attend{i}": (width, 3 * width), f"mix{i}": (width, width)}
    shapes |= {f"up{i}": (width, 4 * width), f"down{i}": (4 * width, width)}
draw = np.random.default_rng(0)
weights = {name: 0.02 * draw.standard_normal(shape, np.float32) for name, shape in shapes.items()}
state = jax.device_put((weights, *[jax.tree.map(np.zeros_like, weights)] * 2))  # with Adam's two moments


def loss_of(weights, tokens):
    x = weights["bytes"][tokens[:, :-1]] + weights["places"]
    for i in range(options.layers):
        parts = (jax.nn.standardize(x) @ weights[f"attend{i}"]).reshape(*x.shape[:2], 3, options.heads, 64)
        attended = jax.nn.dot_product_attention(*jnp.unstack(parts, axis=2), is_causal=True)
        x += attended.reshape(x.shape) @ weights[f"mix{i}"]
        x += jax.nn.gelu(jax.nn.standardize(x) @ weights[f"up{i}"]) @ weights[f"down{i}"]
    scores = jax.nn.log_softmax(jax.nn.standardize(x) @ weights["bytes"].T)
    return -jnp.take_along_axis(scores, tokens[:, 1:, None], axis=-1).mean()


@jax.jit
def train(state, tokens, step):
    weights, means, squares = state
    loss, slopes = jax.value_and_grad(loss_of)(weights, tokens)
    means = jax.tree.map(lambda mean, slope: 0.9 * mean + 0.1 * slope, means, slopes)
    squares = jax.tree.map(lambda square, slope: 0.99 * square + 0.01 * slope**2, squares, slopes)
    rate = options.rate * jnp.sqrt(1 - 0.99**step) / (1 - 0.9**step)
    weights = jax.tree.map(lambda w, m, s: w - rate * m / (jnp.sqrt(s) + 1e-8), weights, means, squares)
    return (weights, means, squares), loss


def save(path):
    with path.open("wb") as file:
        np.savez(file, *jax.tree.leaves(state))


def load(path):
    global state
    with np.load(path) as saved:
        state = jax.device_put(jax.tree.unflatten(jax.tree.structure(state), saved.values()))


# A step's batch depends on its number alone, so there is no random state to keep.
for step in freeride.steps(range(1, options.steps + 1), save, load):
    starts = np.random.default_rng(step).integers(len(text) - options.context, size=(options.batch, 1))
    state, loss = train(state, text[starts + np.arange(options.context + 1)].astype(np.int32), step)
    print(f"loss {loss:.4f}", flush=True)
with options.output.open("wb") as file:
    np.savez(file, **state[0])
