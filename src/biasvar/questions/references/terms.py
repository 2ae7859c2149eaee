"""Least squares on terms that are added one at a time: slopes, bends, steps and their products.

It finds the few columns that matter among many, and the interactions between them.
"""

import numpy as np

from biasvar.kernels.arrays import Floats, Ints

_MOST_SEARCHED_ROWS = 4000
_MOST_TERMS = 50
_MOST_FACTORS = 3
# Up to this many columns, products are tried even between columns that do nothing alone.
_MOST_PAIRED_COLUMNS = 40
_KNOTS_IN_ALL = 100
_PATIENCE = 3
_SLOPE, _BEND, _STEP = range(3)

Term = tuple[int, ...]  # A product of basis functions.


class _Basis:
    """Each column itself, then a bend and a step at some of its quantiles."""

    def __init__(self, Z: Floats) -> None:
        self.n_columns = Z.shape[1]
        ordered = np.sort(Z, axis=0)
        self.low, self.high = ordered[0], ordered[-1]
        curved = np.flatnonzero(np.count_nonzero(np.diff(ordered, axis=0), axis=0) > 1)
        count = int(np.clip(min(_KNOTS_IN_ALL // max(len(curved), 1), len(Z) // 8), 3, 31))
        places = (np.arange(1, count + 1) * len(Z)) // (count + 1)
        functions = [(column, _SLOPE, 0.0) for column in range(self.n_columns)]
        for column in curved.tolist():
            knots = np.unique(ordered[places, column])
            functions += [(column, kind, knot) for knot in knots for kind in (_BEND, _STEP)]
        self.columns, self.kinds, self.knots = map(np.array, zip(*functions, strict=True))

    def values(self, Z: Floats, chosen: Ints | slice) -> Floats:
        """Return functions × rows. Products would run wild beyond the training rows' range."""
        columns, kinds = self.columns[chosen], self.kinds[chosen, None]
        inside = np.ascontiguousarray(np.clip(Z, self.low, self.high).T)
        values = inside[columns] - self.knots[chosen, None]
        np.maximum(values, 0.0, out=values, where=kinds != _SLOPE)
        return np.sign(values, out=values, where=kinds == _STEP)


class _Search:
    """Tracks how much each product of a parent term and a basis function would explain."""

    def __init__(self, functions: Floats, targets: Floats, roots: Floats) -> None:
        self.functions, self.squares, self.roots = functions, functions**2, roots
        self.found = (roots / np.linalg.norm(roots))[None]  # Orthonormal rows.
        self.residuals = targets.T * roots
        self.residuals -= self.residuals @ self.found.T @ self.found
        self.terms: list[Term] = []
        self.parents = np.empty((0, len(roots)))
        self.lengths, self.unexplained = np.empty((2, 0, len(functions)))
        self.overlaps = np.empty((len(self.residuals), 0, len(functions)))

    def _column(self, term: Term) -> Floats:
        return self.functions[list(term)].prod(axis=0) * self.roots

    def add_parents(self, terms: list[Term]) -> None:
        parents = np.array([self._column(term) for term in terms])
        lengths = parents**2 @ self.squares.T
        explained = np.square((self.found[:, None] * parents) @ self.functions.T).sum(axis=0)
        overlaps = (self.residuals[:, None] * parents) @ self.functions.T
        self.terms += terms
        self.parents = np.vstack([self.parents, parents])
        self.lengths = np.vstack([self.lengths, lengths])
        self.unexplained = np.vstack([self.unexplained, lengths - explained])
        self.overlaps = np.concatenate([self.overlaps, overlaps], axis=1)

    def shares_explained(self) -> Floats:
        """Return parents × functions: the share of the residual that each product would remove."""
        is_new = self.unexplained > 1e-7 * self.lengths
        falls = np.square(self.overlaps).sum(axis=0) / np.where(is_new, self.unexplained, np.inf)
        return np.minimum(falls / np.square(self.residuals).sum(), 1 - 1e-12)

    def add(self, term: Term) -> None:
        column = self._column(term)
        column -= (self.found @ column) @ self.found
        column /= np.linalg.norm(column)
        along, products = self.residuals @ column, (self.parents * column) @ self.functions.T
        self.found = np.vstack([self.found, column])
        self.residuals -= np.outer(along, column)
        self.unexplained -= products**2
        self.overlaps -= along[:, None, None] * products


def _choose_terms(basis: _Basis, Z: Floats, targets: Floats, weights: Floats) -> list[Term]:
    """Add terms while they explain more than the best of their many rivals would by chance."""
    (n, p), outputs = Z.shape, targets.shape[1]
    search = _Search(basis.values(Z, slice(None)), targets, np.sqrt(weights))
    search.add_parents([(), *((column,) for column in range(p) if p <= _MOST_PAIRED_COLUMNS)])
    rivals = np.where(basis.kinds == _SLOPE, 1.0, 5.0) * (p + 1)
    floor = 1e-12 * np.square(search.residuals).sum()
    terms: list[Term] = []
    merits = [0.0]
    while len(terms) < min(_MOST_TERMS, n // 4) and len(terms) - np.argmax(merits) < _PATIENCE:
        if np.square(search.residuals).sum() <= floor:
            break
        shares = search.shares_explained()
        evidence = -(n - len(terms) - 2) * outputs * np.log1p(-shares)
        evidence -= 2 * np.log(rivals) + 1.5 * (outputs - 1)
        evidence[1:] -= 2 * np.log(len(search.terms))
        evidence[shares <= 0] = -np.inf
        parent, function = np.unravel_index(evidence.argmax(), evidence.shape)
        if shares[parent, function] <= 0:
            break
        terms.append((*search.terms[parent], int(function)))
        merits.append(merits[-1] + evidence[parent, function])
        search.add(terms[-1])
        if len(terms[-1]) < _MOST_FACTORS and terms[-1] not in search.terms:
            search.add_parents(terms[-1:])
    return terms[: np.argmax(merits)]


def predict_by_terms(
    Z: Floats, targets: Floats, weights: Floats, query: Floats
) -> tuple[Floats, Ints]:
    """Return predictions for the query, and the columns that were used. Rows come shuffled."""
    searched = slice(_MOST_SEARCHED_ROWS)
    basis = _Basis(Z[searched])
    terms = _choose_terms(basis, Z[searched], targets[searched], weights[searched])
    used = np.unique([function for term in terms for function in term]).astype(np.int64)

    def design(rows: Floats) -> Floats:
        values = basis.values(rows, used)
        return np.array([values[used.searchsorted(term)].prod(axis=0) for term in [(), *terms]])

    columns = design(Z)
    weighted = columns * weights
    slopes = np.linalg.lstsq(weighted @ columns.T, weighted @ targets, rcond=1e-13)[0]
    return design(query).T @ slopes, np.unique(basis.columns[used])
