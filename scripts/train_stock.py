"""Train the pretrained bases for whitened components.

Usage: python scripts/train_stock.py OUT

This wrote qopt_vq/compression/archive/stock.bin. Archives only reference those bases,
so that file must never change: better bases need a new file and a new name in the format. Rounding
differs between machines and training amplifies it, so a new run gives
different bases of equal quality.
"""

import argparse
from pathlib import Path

import numpy as np

from qopt_vq.compression.archive.packing import deflate, pack_integer_planes
from qopt_vq.compression.archive.pretrained import (
    BASIS_FRACTION_BITS,
    MAX_BITS_PER_COMPONENT,
    MAX_SUBVECTOR_SIZE,
)
from qopt_vq.compression.codebook.codebook import Codebook, CodeSearcher
from qopt_vq.compression.codebook.training import TRAINED_LOSS_FACTOR, sample_basis_vectors
from qopt_vq.solvers.tree_search.beam import TreeSearch

ROW_COUNT, EPOCHS, MOMENTUM = 2000, 16, 0.85
MAX_TYPICAL_RATE = 6  # bits per component, above which the basis grows in larger increments


def sample_training_rows(subvector_size, rng):
    """Return rows for one gain: isotropic, with a root mean square near 1."""
    rows = rng.normal(size=(ROW_COUNT, subvector_size))
    radii = np.exp(rng.uniform(-1.5, 0.5, ROW_COUNT) / np.sqrt(subvector_size))
    return rows * (radii / np.sqrt(np.mean(rows**2, axis=1)))[:, None]


def train_basis(subvector_size, rng):
    """Grow a basis incrementally, so that its first n vectors are a good code for any n."""
    # The sampled rows have no density at zero, and successive halving is optimal.
    if subvector_size == 1:
        return 0.875 / 2.0 ** np.arange(MAX_BITS_PER_COMPONENT)[None]
    basis, residual_covariance = np.zeros((subvector_size, 0)), np.eye(subvector_size) / 2
    while (vector_count := basis.shape[1]) < MAX_BITS_PER_COMPONENT * subvector_size:
        increment = max(
            1,
            subvector_size // 4
            if vector_count < MAX_TYPICAL_RATE * subvector_size
            else subvector_size // 2,
        )
        variances, eigenvectors = np.linalg.eigh(residual_covariance)
        # Trained vectors are longer than those that each remove one bit of the error.
        basis = np.hstack(
            [basis, 1.3 * eigenvectors @ sample_basis_vectors(variances, increment, rng)]
        )
        vector_count, velocity = basis.shape[1], 0
        noise_variance = (
            2 * TRAINED_LOSS_FACTOR * 4 ** (-vector_count / subvector_size)
        )  # a large ridge favours a narrow beam
        for epoch in range(EPOCHS):
            rows = sample_training_rows(subvector_size, rng)
            codebook = Codebook(
                basis=basis,
                offset=np.zeros(subvector_size),
                gains=np.ones(1),
                noise_variance=noise_variance,
                mean_spins=np.zeros(vector_count),
            )
            spins = (
                2.0 * CodeSearcher(codebook, None, True).find_codes(rows, TreeSearch(8), 1).bits - 1
            )
            errors = rows - spins @ basis.T
            step = np.linalg.solve(spins.T @ spins + np.eye(vector_count), spins.T @ errors).T
            velocity = MOMENTUM * velocity + step
            basis = basis + velocity * min(1, 2 * (1 - epoch / EPOCHS))
        residual_covariance = errors.T @ errors / ROW_COUNT
    descending_norm_order = np.argsort(-np.linalg.norm(basis, axis=0))
    return basis[:, descending_norm_order[: MAX_BITS_PER_COMPONENT * subvector_size]]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    output_path = parser.parse_args().out
    bases = [
        train_basis(subvector_size, np.random.default_rng(subvector_size))
        for subvector_size in range(1, MAX_SUBVECTOR_SIZE + 1)
    ]
    entries = np.concatenate([basis.T.ravel() for basis in bases])
    output_path.write_bytes(
        deflate(pack_integer_planes(np.rint(np.ldexp(entries, BASIS_FRACTION_BITS))), 9)
    )


if __name__ == "__main__":
    main()
