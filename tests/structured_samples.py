"""Samples with constraints, narrow tails or equalities, and independent checks of those parts."""

import numpy as np
from samples import compute_worst_direction_loss
from scipy import stats


def generate_wishart(rng, row_count):
    return stats.wishart.rvs(5, np.eye(4), row_count, random_state=rng)


def generate_unit_vectors(rng, row_count, size=3):
    vectors = rng.normal(size=(row_count, size))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def generate_hierarchy(rng, row_count):
    """Return the columns μ, τ and eight θ = μ + τ·normal."""
    mean, scale = rng.normal(size=(row_count, 1)), np.abs(rng.normal(size=(row_count, 1)))
    return np.hstack([mean, scale, mean + scale * rng.normal(size=(row_count, 8))])


def generate_log_weights(rng, row_count):
    x = rng.normal(size=row_count)
    return np.column_stack([x, -(((x - 1) / 0.02) ** 2) / 2])


def generate_nested_sampling(rng, row_count, dimension=5, live_count=200):
    """Return the dead points of a Gaussian likelihood in a ball, then logL and logL_birth."""
    radii = 10 * rng.random(live_count) ** (1 / dimension)
    births, dead_points = np.full(live_count, -1e30), []
    for _ in range(row_count):
        worst = radii.argmax()
        dead_points.append((radii[worst], -(radii[worst] ** 2) / 2, births[worst]))
        births[worst] = dead_points[-1][1]
        radii[worst] *= rng.random() ** (1 / dimension)
    dead = np.array(dead_points)
    return np.hstack([dead[:, :1] * generate_unit_vectors(rng, row_count, dimension), dead[:, 1:]])


def generate_time_grid(rng, row_count):
    times = np.resize(np.arange(500) * 0.02, row_count)
    return np.column_stack([times, rng.normal(size=(row_count, 4))])


def generate_event_times(rng, row_count):
    times = rng.exponential(size=row_count).cumsum()
    return np.column_stack([times, rng.normal(size=(row_count, 4))])


def generate_metropolis(rng, row_count, dimension=5, walker_shape=()):
    """Return a random-walk Metropolis chain on a standard normal density."""
    chain = np.empty((row_count, *walker_shape, dimension))
    state = rng.normal(size=chain.shape[1:])
    steps = 2.4 / np.sqrt(dimension) * rng.normal(size=chain.shape)
    thresholds = 2 * rng.exponential(size=(row_count, *walker_shape, 1))
    for index, proposal in enumerate(steps):
        proposal += state
        is_accepted = (proposal**2 - state**2).sum(axis=-1, keepdims=True) < thresholds[index]
        chain[index] = state = np.where(is_accepted, proposal, state)
    return chain


STRUCTURED_SAMPLES = {
    "wishart": generate_wishart,
    "sorted": lambda rng, row_count: np.sort(rng.normal(size=(row_count, 5))),
    "dirichlet terms": lambda rng, row_count: rng.dirichlet([1, 1, 1], row_count)[:, :2],
    "unit vectors": generate_unit_vectors,
    "hierarchy": generate_hierarchy,
    "log weights": generate_log_weights,
    "nested sampling": generate_nested_sampling,
    "time grid": generate_time_grid,
    "event times": generate_event_times,
    "metropolis": generate_metropolis,
}


def compute_conditional_loss(X, decoded):
    """Return the worst loss in the other columns of any column's tail, by the definition."""
    X, decoded = X.reshape(len(X), -1), decoded.reshape(len(X), -1)
    rounding_noise = 1e-9 if X.dtype == float else 8 * np.finfo(X.dtype).eps
    losses = [0.0]
    for column, values in enumerate(X.T):
        order = np.argsort(values, kind="stable")
        for size in (len(X) // 4, len(X) // 16, len(X) // 64):
            for rows in (order[:size], order[-size:]) if size >= 5 * X.shape[1] else ():
                tails = [np.delete(array[rows], column, axis=1) for array in (X, decoded)]
                losses.append(compute_worst_direction_loss(*tails, rounding_noise))
    return max(losses)


def find_rejected_steps(chain):
    return np.all(chain[1:] == chain[:-1], axis=-1)
