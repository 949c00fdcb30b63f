import jax
import jax.numpy as jnp
import numpy as np
from twins import LARGE, MEDIUM, Twins, python_work, registry

PROGRAMS, program = registry()


@jax.jit
def double(x):
    return x * 2


@program
def recompiles():
    x = jnp.ones(LARGE)
    return Twins(lambda: jax.jit(lambda x: x * 2)(x), lambda: double(x))


@program
def tiny_launches():
    x = jnp.ones((200, 1000))
    rows = list(x)
    return Twins(lambda: [double(row) for row in rows], lambda: double(x))


@program
def hidden_syncs():
    x, total = jnp.ones(MEDIUM * 4), jax.jit(jnp.sum)
    return Twins(lambda: [float(total(x)) for _ in range(50)], lambda: [total(x) for _ in range(50)])


@program
def transfers():
    x = jnp.ones(MEDIUM // 4)

    def run(move):
        y = x
        for _ in range(5):
            y = move(double(y))
        return y

    return Twins(lambda: run(lambda y: jax.device_put(np.asarray(y))), lambda: run(lambda y: y))


@program
def host_bound():
    a, product = jnp.ones((8192, 8192), jnp.bfloat16), jax.jit(jnp.matmul)  # long beside JAX's own time to dispatch
    return Twins(lambda: (python_work(), product(a, a)), lambda: product(a, a))


@program
def healthy_product():
    a, product = jnp.ones((8192, 8192), jnp.bfloat16), jax.jit(jnp.matmul)
    return Twins(None, lambda: product(a, a))
