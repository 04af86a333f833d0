"""The probability of success, and the time to solution.

See Rønnow et al., "Defining and detecting quantum speedup".
"""

import numpy as np
from scipy.special import betaincinv


def compute_success_interval(probability: float, sample_count: int) -> tuple[float, float]:
    """Return the Clopper-Pearson 95% interval for a success probability."""
    hit_count = round(probability * sample_count)
    miss_count = sample_count - hit_count
    low = betaincinv(hit_count, miss_count + 1, 0.025) if hit_count else 0.0
    high = betaincinv(hit_count + 1, miss_count, 0.975) if miss_count else 1.0
    return float(low), float(high)


def compute_samples_to_solution(probability: float) -> float:
    """Return the sample count, at least 1, that contains a success with probability 0.99."""
    if probability >= 0.99:
        return 1.0
    return float(np.log(0.01) / np.log1p(-probability)) if probability else np.inf
