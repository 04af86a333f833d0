"""Distributions that are hard to compress, and an independent check of the guarantee."""

import numpy as np
from samples import compute_worst_direction_loss
from scipy import special, stats

MAX_LOSS = 2e-3


def generate_normal(rng, row_count, columns=3):
    return rng.normal(size=(row_count, columns)) @ (
        np.eye(columns) + 0.5 * rng.normal(size=(columns, columns))
    )


def generate_funnel(rng, row_count):
    log_variance = 3 * rng.normal(size=row_count)
    return np.column_stack(
        [
            log_variance,
            np.exp(log_variance / 2),
            np.exp(log_variance / 2) * rng.normal(size=row_count),
        ]
    )


def generate_fill_values(rng, row_count):
    X = generate_normal(rng, row_count)
    X[::7, 0] = -9999
    return X


def generate_labelled_groups(rng, row_count):
    labels = rng.integers(3, size=row_count)
    return np.column_stack(
        [labels, (5 + generate_normal(rng, row_count, 4)) * 10.0 ** (-3 * labels[:, None])]
    )


def generate_burn_in(rng, row_count):
    return (
        generate_normal(rng, row_count, 5)
        + 100 * np.linspace(1, 1 - 1 / 0.15, row_count).clip(0)[:, None]
    )


def generate_nested_scales(rng, row_count):
    labels = np.arange(row_count) % 2
    return np.column_stack([labels, generate_normal(rng, row_count) * 1e-6 ** labels[:, None]])


def generate_steps(rng, row_count):
    return np.column_stack(
        [np.arange(row_count), np.arange(row_count) / 10 + 1e-3 * rng.normal(size=row_count)]
    )


DISTRIBUTIONS = {
    "simplex": lambda rng, row_count: rng.dirichlet([5, 2, 0.5, 0.3, 0.3], row_count),
    "bounded": lambda rng, row_count: np.column_stack(
        [rng.beta(8, 0.7, row_count), rng.random(row_count)]
    ),
    "skewed": lambda rng, row_count: rng.lognormal(0, 2, (row_count, 3)),
    "funnel": generate_funnel,
    "fill value": generate_fill_values,
    "steps": generate_steps,
    "rare": lambda rng, row_count: (
        rng.normal(size=(row_count, 1)) * (rng.random((row_count, 1)) < 0.005)
    ),
    "flag": lambda rng, row_count: 1.0 * (rng.random((row_count, 1)) < 0.01),
    "half zeros": lambda rng, row_count: (
        generate_normal(rng, row_count) * (rng.random((row_count, 3)) < 0.5)
    ),
    "gaps": lambda rng, row_count: np.where(
        rng.random((row_count, 3)) < 0.1, np.nan, generate_normal(rng, row_count)
    ),
    "clusters": lambda rng, row_count: (
        1e-3 * generate_normal(rng, row_count, 2) + rng.integers(3, size=(row_count, 2)) ** 2
    ),
    "decades": lambda rng, row_count: 10 ** rng.uniform(-12, 0, (row_count, 2)),
    "heavy tails": lambda rng, row_count: rng.standard_cauchy((row_count, 2)),
    "related skews": lambda rng, row_count: np.exp(
        rng.normal(size=(row_count, 1)) + 0.01 * generate_normal(rng, row_count, 4)
    ),
    "clipped": lambda rng, row_count: generate_normal(rng, row_count).clip(-1, 1.5),
    "tags": generate_labelled_groups,
    "nested scales": generate_nested_scales,
    "burn-in": generate_burn_in,
    "random walk": lambda rng, row_count: generate_normal(rng, row_count).cumsum(axis=0),
}


def generate_ramp(row_count):
    return np.linspace(0, 1, row_count)[:, None]


def generate_new_labels(rng, row_count):
    labels = rng.integers(3, size=(row_count, 1)) * (generate_ramp(row_count) > 0.5)
    return np.hstack([labels, generate_normal(rng, row_count) * 10.0**-labels + labels])


def generate_diverging_labels(rng, row_count):
    labels = rng.integers(2, size=(row_count, 1))
    return np.hstack(
        [labels, generate_normal(rng, row_count) + 5 * labels * (generate_ramp(row_count) > 0.5)]
    )


def create_late_fill_generator(value):
    return lambda rng, row_count: np.where(
        (generate_ramp(row_count) > 0.5) & (rng.random((row_count, 3)) < 0.2),
        value,
        generate_normal(rng, row_count),
    )


def generate_narrowing(rng, row_count):
    return (
        rng.normal(size=(row_count, 3))
        * np.where(generate_ramp(row_count) > 0.32, [1, 1, 0.02], 1)
        @ generate_normal(rng, 3)
    )


# Rows whose distribution changes, with part of the error message if append rejects them.
APPEND_CASES = {
    "drift": lambda rng, count: generate_normal(rng, count) + 20 * generate_ramp(count),
    "jump": lambda rng, count: generate_normal(rng, count) + 50 * (generate_ramp(count) > 0.7),
    "growing": lambda rng, count: generate_normal(rng, count) * np.exp(5 * generate_ramp(count)),
    "shrinking": lambda rng, count: generate_normal(rng, count) * np.exp(-3 * generate_ramp(count)),
    "late varying column": lambda rng, count: (
        generate_normal(rng, count) * np.where(generate_ramp(count) > 0.5, 1, [0, 1, 1])
    ),
    "late zeros": create_late_fill_generator(0),
    "late fill value": create_late_fill_generator(-9999),
    "new labels": generate_new_labels,
}
# The new rows change what the guarantee would demand of the stored ones, which cannot be refined.
DISRUPTIVE_APPEND_CASES = {
    "collapsing": lambda rng, count: (
        generate_normal(rng, count) * np.exp(-20 * generate_ramp(count))
    ),
    "crowding": lambda rng, count: (
        generate_normal(rng, count) * np.where(generate_ramp(count) > 0.4, 1e-4, 1)
    ),
    "narrowing": generate_narrowing,
    "late common value": create_late_fill_generator(0.25),
    "diverging labels": generate_diverging_labels,
}


def generate_samples(names, seed, rows=4000, dtype=float):
    """Return columns of the named distributions, followed by three normal columns."""
    rng = np.random.default_rng(seed)
    columns = [DISTRIBUTIONS[name](rng, rows) for name in names]
    return np.column_stack([*columns, generate_normal(rng, rows)]).astype(dtype)


def compute_rank_loss(x, decoded):
    order = np.argsort(x)
    scores = special.ndtri((stats.rankdata(x) - 0.5) / len(x))
    return np.mean((np.interp(decoded, x[order], scores[order]) - scores) ** 2)


def find_guarantee_violations(X, decoded, labels=None, loss=MAX_LOSS):
    """Return the violated parts of the guarantee, over all rows and for each label's rows."""
    rounding_noise = 8 * np.finfo(X.dtype).eps if X.dtype != float else 1e-9
    X, decoded = X.astype(float), decoded.astype(float)
    violations, exact_mask = [], np.zeros(X.shape, bool)
    for column, (x, y) in enumerate(zip(X.T, decoded.T, strict=True)):
        values, counts = np.unique(x, return_counts=True)
        exact = np.isin(x, values[counts >= max(0.01 * len(x), 4)]) | ~np.isfinite(x)
        if np.array_equal(x, np.rint(x), equal_nan=True):
            exact[:] = True
        elif exact.mean() < 0.9:
            exact_mask[:, column] = exact
        if not np.array_equal(x[exact], y[exact], equal_nan=True):
            violations.append(f"exact values of column {column}")
        x, y = x[~exact], y[~exact]
        if len(x) and (y.min() < x.min() or y.max() > x.max()):
            violations.append(f"range of column {column}")
        if len(x) and compute_rank_loss(x, y) > 5 * loss:
            violations.append(f"quantiles of column {column}")
        if len(x) and np.var(y - x) > loss * np.var(x):
            violations.append(f"variance of column {column}")
    finite, last_half_mask = np.isfinite(X).all(axis=1), np.arange(len(X)) >= len(X) // 2
    row_subsets = {
        "all": (finite, 1),
        "complete": (~exact_mask.any(axis=1), 1),
        "late": (finite & last_half_mask, 5),
    }
    for name, (rows, loss_factor) in row_subsets.items():
        if rows.sum() > 8 * X.shape[1]:
            direction_loss = compute_worst_direction_loss(X[rows], decoded[rows], rounding_noise)
            violations += [f"directions of {name} rows: {direction_loss:.3g}"] * int(
                direction_loss > loss_factor * loss
            )
    for label in [] if labels is None else np.unique(labels):
        group_arrays = [
            array[labels == label].astype("f4" if rounding_noise > 1e-9 else float)
            for array in (X, decoded)
        ]
        violations += [
            f"tag {label}: {part}" for part in find_guarantee_violations(*group_arrays, loss=loss)
        ]
    return violations
