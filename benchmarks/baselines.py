"""The data sets and the peers of the compression benchmarks."""

from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
from scipy import optimize, stats

from qopt_vq._utils.rate_distortion import count_active_components


def load_datasets(directory):
    """Return every .npy array and whitespace table in a directory, without integer columns."""
    datasets = {path.stem: np.load(path) for path in sorted(Path(directory).glob("*.npy"))}
    for path in sorted(Path(directory).glob("*chain*.txt")):
        table = np.loadtxt(path)
        datasets[path.stem] = table[:, (table != np.rint(table)).any(axis=0)]
    return datasets


def standardise(X):
    return (X - X.mean(axis=0)) / X.std(axis=0)


def compute_q2(X, decoded):
    return float(np.mean((X - decoded).var(axis=0) / X.var(axis=0)))


def compute_worst_direction_loss(X, decoded):
    _, singular_values, axes = np.linalg.svd(standardise(X), full_matrices=False)
    errors = (decoded - X) / X.std(axis=0)
    return float(np.linalg.norm((errors - errors.mean(axis=0)) @ axes.T / singular_values, 2) ** 2)


def compute_entropy_coded_pca_q2(X, bits):
    """Return the Q² of principal components, rounded with one step, at the Gaussian code length.

    The storage for the axes and the coder's tables is not counted.
    """
    left_vectors, singular_values, _ = np.linalg.svd(standardise(X), full_matrices=False)
    components = left_vectors * singular_values
    deviations = components.std(axis=0)

    def compute_excess_bits(log_step):
        step = np.exp(log_step)
        bin_indices = np.abs(np.rint(components / step))
        inner, outer = (
            stats.norm.logsf((bin_indices + h) * step / deviations) for h in (-0.5, 0.5)
        )
        return -np.sum(inner + np.log1p(-np.exp(outer - inner))) / np.log(2) / len(X) - bits

    step = np.exp(optimize.brentq(compute_excess_bits, -15, 4, xtol=1e-4))
    return float((components - step * np.rint(components / step)).var(axis=0).mean())


def compress_sz3(Z, tolerance, algorithm="INTERP_LORENZO"):
    """Return SZ3's compressed size in bytes, and a function that decodes the data."""
    from pysz import sz, szAlgorithm, szConfig, szErrorBoundMode

    config = szConfig()
    config.errorBoundMode, config.absErrorBound = szErrorBoundMode.ABS, tolerance
    config.cmprAlgo = getattr(szAlgorithm, algorithm)
    data = sz.compress(Z, config)[0]
    return len(data), lambda: sz.decompress(data, Z.dtype.type, Z.shape)[0]


def compress_zfp(Z, tolerance):
    """Return ZFP's compressed size in bytes, and a function that decodes the data."""
    import zfpy

    data = zfpy.compress_numpy(Z, tolerance=tolerance)
    return len(data), lambda: zfpy.decompress_numpy(data)


SZ3_VARIANTS = [
    partial(compress_sz3, algorithm=name) for name in ("INTERP_LORENZO", "LORENZO_REG", "NOPRED")
]


def make_both_layouts(Z):
    return np.ascontiguousarray(Z), np.ascontiguousarray(Z.T)


def generate_representations(X, bits):
    """Yield (matrix for a peer to encode, inverse transform to columns, overhead in bytes).

    They are the standardised columns, and leading principal components whose axes are rounded.
    """
    Z = standardise(X)
    scale_bytes = 4 * Z.shape[1]  # a mean and a deviation for each column, in two bytes each
    yield Z, np.eye(Z.shape[1]), scale_bytes
    _, singular_values, axes = np.linalg.svd(Z, full_matrices=False)
    active = count_active_components(singular_values**2, bits)
    for count in {
        min(len(axes), max(2, round(active * fraction))) for fraction in (0.6, 0.8, 1, 1.3)
    }:
        for axis_bits in (6, 10):
            step = np.abs(axes[:count]).max() / (2 ** (axis_bits - 1) - 1)
            rounded = np.rint(axes[:count] / step) * step
            yield Z @ np.linalg.pinv(rounded), rounded, scale_bytes + rounded.size * axis_bits / 8


def find_best_q2_at_size(peers, X, max_bytes, bits):
    """Return the minimum Q² of ``peers`` in ``max_bytes``: on columns, and on any representation.

    Each representation is tried in both layouts, at the smallest tolerance that fits. The size
    includes the rotation and the column scales, but no container.
    """
    Z, losses = standardise(X), []
    for matrix, inverse_transform, overhead_bytes in generate_representations(X, bits):
        losses.append(1.0)
        for peer, (transposed, Y) in product(peers, enumerate(make_both_layouts(matrix))):
            low, high = 1e-4, 256
            for _ in range(11):  # to 1%
                middle = np.sqrt(low * high)
                low, high = (
                    (low, middle)
                    if peer(Y, middle)[0] + overhead_bytes <= max_bytes
                    else (middle, high)
                )
            decoded = peer(Y, high)[1]()
            loss = (
                (Z - (decoded.T if transposed else decoded) @ inverse_transform).var(axis=0).mean()
            )
            losses[-1] = min(losses[-1], float(loss))
    return losses[0], min(losses)


def load_callat_rows(path):
    """Return all arrays of the CalLat file side by side, as rows of float32."""
    import h5py

    with h5py.File(path) as file:
        arrays = [array[...] for array in file["spec"].values()]
    return np.hstack([array.reshape(len(array), -1).view("f4") for array in arrays])


def make_smooth_fields(rows, side, seed=0):
    """Return synthetic rows of side² values, correlated along both axes of a square."""
    distances = np.abs(np.arange(side)[:, None] - np.arange(side)) / 5
    factor = np.linalg.cholesky((1 + distances) * np.exp(-distances))
    noise = np.random.default_rng(seed).normal(size=(rows, side, side))
    return (factor @ noise @ factor.T).reshape(rows, -1)
