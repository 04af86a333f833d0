"""Repeated rows, such as the rejected steps of a Metropolis chain or resampled particles."""

from dataclasses import dataclass

import numpy as np

from qopt_vq._utils.typing import Array, BoolArray, IntArray


def get_bit_patterns(values: Array) -> Array:
    """Return the bits of floating-point ``values`` as unsigned integers, so that NaN equals NaN."""
    return values.view(f"u{values.itemsize}")


def hash_rows(rows: Array, column_mask: BoolArray | None = None) -> Array:
    """Return a 64-bit hash of each row's cells in ``column_mask``."""
    bits = get_bit_patterns(rows).astype(np.uint64, copy=False)
    rng = np.random.default_rng(0)
    multipliers = np.asarray(rng.integers(2**64, size=rows.shape[1], dtype=np.uint64) | 1)
    if column_mask is not None:
        multipliers[~column_mask] = 0
    # Without the shift, two changed sign bits would cancel.
    return np.asarray(np.einsum("ki,i->k", bits ^ (bits >> 32), multipliers))


def compute_repeat_lags(rows: Array, column_mask: BoolArray) -> IntArray | None:
    """Return each row's distance to the last row that is equal in ``column_mask``, or else 0.

    Return None if no row is repeated.
    """
    hashes = hash_rows(rows, column_mask)
    if not len(pair_indices := np.flatnonzero(np.diff(np.sort(hashes)) == 0)):
        return None
    order = np.argsort(hashes, kind="stable")
    earlier, later = order[pair_indices], order[pair_indices + 1]
    bits = get_bit_patterns(rows)
    equal_mask = np.all((bits[earlier] == bits[later]) | ~column_mask, axis=1)
    if not equal_mask.any():
        return None
    lags = np.zeros(len(rows), int)
    lags[later[equal_mask]] = (later - earlier)[equal_mask]
    return lags


def find_distinct_rows(rows: Array, column_mask: BoolArray) -> BoolArray:
    """Return a mask of the rows that repeat no earlier row in ``column_mask``."""
    lags = compute_repeat_lags(rows, column_mask)
    return np.ones(len(rows), bool) if lags is None else lags == 0


@dataclass(frozen=True)
class RepeatSets:
    """The sets of equal rows in an entire array.

    Attributes:
        row_indices: the rows that occur more than once, set by set.
        set_indices: the set of each of those rows.
    """

    row_indices: IntArray
    set_indices: IntArray

    @classmethod
    def from_hashes(cls, hashes: Array) -> RepeatSets:
        sorted_hashes = np.sort(hashes)
        equal_mask = sorted_hashes[1:] == sorted_hashes[:-1]
        if not equal_mask.any():
            return cls(np.zeros(0, int), np.zeros(0, int))
        is_repeat = np.append(False, equal_mask)
        member_mask = is_repeat | np.append(equal_mask, False)
        order = np.argsort(hashes, kind="stable")
        return cls(order[member_mask], np.cumsum(~is_repeat[member_mask]) - 1)

    @property
    def repeated_row_count(self) -> int:
        """The number of rows that repeat an earlier row."""
        return len(self.row_indices) - int(self.set_indices.max(initial=-1) + 1)

    def find_split_sets(self, keys: Array) -> IntArray:
        """Return the rows of the sets whose ``keys`` differ. There is one key per array row."""
        member_keys = keys[self.row_indices]
        split_mask = (member_keys[1:] != member_keys[:-1]) & (np.diff(self.set_indices) == 0)
        return self.row_indices[np.isin(self.set_indices, self.set_indices[1:][split_mask])]

    def add_repeats(self, row_mask: BoolArray) -> None:
        """Set ``row_mask`` in all rows that equal a row in which it is set."""
        row_mask[self.find_split_sets(row_mask)] = True
