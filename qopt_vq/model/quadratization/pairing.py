"""Choose the pairs of variables that auxiliary variables replace.

The pair that occurs in the most terms is replaced first, so that terms share auxiliary variables.
See Boros and Hammer, "Pseudo-Boolean optimization", after Rosenberg.
"""

import heapq
from collections import defaultdict
from itertools import combinations

import numpy as np
from qiskit_optimization import QiskitOptimizationError

from qopt_vq._utils.typing import BoolArray, IntArray
from qopt_vq.model.polynomial import PADDING, pad_terms

#: The limit on the pairs of factors, summed over all terms. Each takes about 250 bytes.
MAX_FACTOR_PAIRS = 10_000_000

type _Pair = tuple[int, int]


def replace_pairs(
    terms: IntArray, pairable_mask: BoolArray, max_degree: int
) -> tuple[IntArray, IntArray]:
    """Return the terms with at most ``max_degree`` factors each, and the replaced pairs.

    Pair k becomes the variable ``len(pairable_mask) + k``, which later pairs may contain. Each row
    of ``terms`` must be sorted, and may have one factor outside ``pairable_mask``.
    """
    degrees = np.count_nonzero(terms != PADDING, axis=1)
    is_long = degrees > max_degree
    if (pair_count := int(degrees[is_long] @ (degrees[is_long] - 1)) // 2) > MAX_FACTOR_PAIRS:
        raise QiskitOptimizationError(
            f"The higher-order terms have {pair_count:,} pairs of factors, past the limit of "
            f"{MAX_FACTOR_PAIRS:,}. Use fewer terms, or terms of a lower degree."
        )
    rows = [row[:n] for row, n in zip(terms[is_long].tolist(), degrees[is_long], strict=True)]
    pairs = _PairReplacer(rows, pairable_mask.tolist(), max_degree).replace_all()
    reduced = np.full((len(terms), max_degree), PADDING)
    reduced[:, : terms.shape[1]] = terms[:, :max_degree]
    reduced[is_long] = pad_terms(rows).reshape(-1, max_degree)
    return reduced, np.array(pairs, np.int64).reshape(-1, 2)


class _PairReplacer:
    """Shortens sorted lists of factors in place."""

    def __init__(self, rows: list[list[int]], is_pairable: list[bool], max_degree: int) -> None:
        self._rows, self._is_pairable, self._max_degree = rows, is_pairable, max_degree
        #: The rows above ``max_degree`` that contain each pair.
        self._occurrences: defaultdict[_Pair, set[int]] = defaultdict(set)
        for index, row in enumerate(rows):
            for pair in combinations(row, 2):
                self._occurrences[pair].add(index)

    def replace_all(self) -> list[_Pair]:
        # Ties go to the earliest variables, since a product of products needs a larger penalty.
        queue = [(-len(indices), j, i) for (i, j), indices in self._occurrences.items()]
        heapq.heapify(queue)
        pairs = []
        while queue:
            negated_count, j, i = heapq.heappop(queue)
            count = len(self._occurrences[i, j])
            if not (count and self._is_pairable[i] and self._is_pairable[j]):
                continue
            if count < -negated_count:
                heapq.heappush(queue, (-count, j, i))
                continue
            product = len(self._is_pairable)
            self._is_pairable.append(True)
            pairs.append((i, j))
            for factor in self._replace_pair(i, j, product):
                heapq.heappush(queue, (-len(self._occurrences[factor, product]), product, factor))
        return pairs

    def _replace_pair(self, i: int, j: int, product: int) -> set[int]:
        """Replace the pair in all its rows, and return the factors of those still too long."""
        occurrences, remaining_factors = self._occurrences, set()
        for index in list(occurrences[i, j]):
            row = self._rows[index]
            old_row = row.copy()
            while len(row) > self._max_degree and i in row and row.count(j) > (i == j):
                row.remove(i)
                row.remove(j)
                row.append(product)
            is_long = len(row) > self._max_degree
            for pair in _list_pairs(old_row, (i, j)) if is_long else combinations(old_row, 2):
                occurrences[pair].discard(index)
            if is_long:
                remaining_factors.update(row)
                for pair in _list_pairs(row, (i, j, product)):
                    occurrences[pair].add(index)
        return remaining_factors


def _list_pairs(row: list[int], factors: tuple[int, ...]) -> list[_Pair]:
    """Return the pairs in ``row`` that contain one of ``factors``."""
    return [
        (other, factor) if other < factor else (factor, other)
        for factor in factors
        if (count := row.count(factor))
        for other in row
        if other != factor or count > 1
    ]
