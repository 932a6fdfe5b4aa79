"""Training with JAX at its defaults: it takes most of the GPU's memory, and autotunes as it compiles."""

import jax
import jax.numpy as jnp
import steps

settings = steps.options(__doc__, batch=8192, width=2048, layers=8)
keys = jax.random.split(jax.random.key(0), settings.layers + 1)
weights = [jax.random.normal(key, (settings.width,) * 2) / settings.width**0.5 for key in keys[1:]]
key = keys[0]


def loss_of(weights, x):
    y = x
    for each in weights:
        y += jax.nn.gelu(jax.nn.standardize(y) @ each)
    return jnp.square(y - jnp.roll(x, 1, axis=-1)).mean()


@jax.jit
def train(weights, key):
    key, drawn = jax.random.split(key)
    x = jax.random.normal(drawn, (settings.batch, settings.width))
    loss, slopes = jax.value_and_grad(loss_of)(weights, x)
    return [each - 0.01 * slope for each, slope in zip(weights, slopes, strict=True)], key, loss


def step():
    global weights, key
    weights, key, loss = train(weights, key)
    return loss


steps.run(step, settings)
