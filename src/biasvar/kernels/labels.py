"""Rows grouped by their label, such as their fold or class."""

import numpy as np

from biasvar.kernels.arrays import Ints, frozen
from biasvar.kernels.compiling import kernel
from biasvar.kernels.rows import RowSets

_MIXER = np.uint64(0x9E3779B97F4A7C15)


@kernel
def _number_texts(letters: np.ndarray, bits: int, slots: Ints, firsts: Ints, codes: Ints) -> int:
    """Each slot of the hash table holds a code plus 1, or 0 while it is free."""
    count = 0
    for row in range(len(letters)):
        digest = np.uint64(0)
        for letter in letters[row]:
            digest = ((digest >> np.uint64(32)) + digest + letter) * _MIXER
        slot = np.int64(digest >> np.uint64(64 - bits))
        while slots[slot]:
            first, difference = firsts[slots[slot] - 1], 0
            for place in range(letters.shape[1]):
                difference += letters[row, place] != letters[first, place]
            if not difference:
                break
            slot = slot + 1 & len(slots) - 1
        if not slots[slot]:
            firsts[count], count = row, count + 1
            slots[slot] = count
        codes[row] = slots[slot] - 1
    return count


def number_texts(texts: np.ndarray) -> tuple[np.ndarray, Ints]:
    """Return the distinct strings of a NumPy vector as they first occur, and each row's number."""
    letters = frozen(frozen(texts, texts.dtype)[:, None].view(np.uint32), np.uint32)
    bits, (firsts, codes) = len(texts).bit_length() + 1, np.empty((2, len(texts)), np.int64)
    count = _number_texts(letters, bits, np.zeros(2**bits, np.int64), firsts, codes)
    return texts[firsts[:count]], codes


@kernel
def _counting_sort(labels: Ints, bounds: Ints, rows: Ints) -> None:
    for row in range(len(labels)):
        bounds[labels[row] + 2] += 1
    for label in range(2, len(bounds)):
        bounds[label] += bounds[label - 1]
    # Each set's start serves as its next free place, and so ends up as its stop.
    for row in range(len(labels)):
        slot = np.uint64(labels[row] + 1)
        rows[np.uint64(bounds[slot])] = row
        bounds[slot] += 1


def sets_by_label(labels: Ints, n_labels: int) -> RowSets:
    """Return the ascending rows that have each label. Labels must lie in [0, n_labels)."""
    bounds, rows = np.zeros(n_labels + 2, np.int64), np.empty(len(labels), np.int64)
    _counting_sort(frozen(labels, np.int64), bounds, rows)
    bounds = frozen(bounds[:-1], np.int64)
    return RowSets(frozen(rows, np.int64), bounds[:-1], bounds[1:], bounds)
