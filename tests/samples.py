"""Data for the compression tests, and losses computed without the package."""

import numpy as np


def make_correlated_rows(rows=600, columns=8, seed=0, decay=0.6):
    rng = np.random.default_rng(seed)
    rotation = np.linalg.qr(rng.normal(size=(columns, columns)))[0]
    return rng.normal(size=(rows, columns)) * decay ** np.arange(columns) @ rotation + 3


def compute_q2(X, decoded):
    varying_mask = np.ptp(X, axis=0) > 0
    scale = np.ptp(X, axis=0)[varying_mask]
    error_variances = ((X - decoded)[:, varying_mask] / scale).var(axis=0)
    return np.mean(error_variances / ((X - X[0])[:, varying_mask] / scale).var(axis=0))


def compute_worst_direction_loss(X, decoded, min_singular_ratio=1e-9):
    varying_mask = np.ptp(X, axis=0) > 0
    X, decoded = X[:, varying_mask].astype(float), decoded[:, varying_mask]
    scale = np.ptp(X, axis=0)
    scaled, errors = (X - X[0]) / scale, (decoded - X) / scale
    _, singular_values, directions = np.linalg.svd(
        scaled - scaled.mean(axis=0), full_matrices=False
    )
    significant_mask = singular_values > min_singular_ratio * singular_values[0]
    return (
        np.linalg.norm(
            (errors - errors.mean(axis=0))
            @ directions[significant_mask].T
            / singular_values[significant_mask],
            2,
        )
        ** 2
    )
