"""The warm-up of the two peers on JAX."""

import jax
import jax.numpy as jnp


def warm_up():
    """Start the compiler, the generator and LAPACK. No problem's step is compiled here."""
    matrix = jax.random.uniform(jax.random.PRNGKey(0), (4, 4))
    jax.jit(jax.grad(lambda a: jnp.linalg.solve(a, jnp.tanh(a)).sum()))(matrix).block_until_ready()
