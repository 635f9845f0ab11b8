"""Ensemble particles in a double well, per particle and step: pdesolve against JAX."""

import jax
import jax.numpy as jnp
import numpy as np
from side_by_side import best_time, use_one_thread

import pdesolve as ps

MODEL, START = ps.Langevin("(x^2 - 1)^2", preconditioner="covariance"), ps.Gaussian(-1, 0.09)
DT, STEPS, SIZES = 0.02, 250, (10**4, 10**6)
GENERATOR, NOISE = "philox2x32", jnp.float32  # the state is in double precision, and single is enough for the noise


def jax_baoab(seed, n, generator=GENERATOR, noise=NOISE):
    """The whole run as one compiled loop, with the two half kicks of neighbouring steps merged."""
    decay = np.exp(-DT)
    keys = jax.random.split(jax.random.key(seed, impl=generator), STEPS + 2)

    def normal(key):
        return jax.random.normal(key, (n,), noise).astype(jnp.float64)

    def step(state, inputs):
        (x, v), (key, kick) = state, inputs
        L = jnp.sqrt(x @ x / n - x.mean() ** 2)
        v = v - 4 * L * kick * x * (x * x - 1)
        relaxed = decay * v + np.sqrt(1 - decay**2) * normal(key)
        return (x + L * DT / 2 * (v + relaxed), relaxed), None

    kicks = jnp.full(STEPS, DT).at[0].set(DT / 2)
    return jax.lax.scan(step, (-1 + 0.3 * normal(keys[0]), normal(keys[1])), (keys[2:], kicks))[0]


def main():
    use_one_thread()
    jax.config.update("jax_enable_x64", True)
    end = DT * STEPS
    law = ps.solve(MODEL, START, end, tol=1e-6).at(end)
    for n in SIZES:
        compiled = jax.jit(jax_baoab, static_argnums=1).lower(0, n).compile()
        runs = {
            "pdesolve": lambda n=n: ps.simulate(MODEL, START, end, n, dt=DT, seed=0).at(end).position,
            "JAX": lambda compiled=compiled: np.asarray(compiled(0)[0]),
        }
        print(f"{n:,} particles, {STEPS} steps; independent draws would miss by {np.sqrt(law.cov[0, 0] / n):.0e}")
        seconds = {}
        for name, run in runs.items():
            run()
            seconds[name], x = best_time(run)
            ratio = "" if name == "pdesolve" else f"  {seconds[name] / seconds['pdesolve']:5.1f} times as long"
            cost, error = 1e9 * seconds[name] / (n * STEPS), abs(x.mean() - law.mean[0])
            print(f"  {name:10}{cost:6.2f} ns per particle and step  error of the mean {error:.0e}{ratio}", flush=True)


if __name__ == "__main__":
    main()
