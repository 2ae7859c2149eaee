"""Spreads resamples over the Dask workers of an active `joblib.parallel_config(backend="dask")`."""

import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from joblib import effective_n_jobs
from joblib.parallel import get_active_backend
from sklearn.utils.parallel import Parallel, delayed

from biasvar._lazy import cached_property
from biasvar.engine.dataset import Dataset
from biasvar.engine.learner import Answers, Response
from biasvar.engine.routes import find_families
from biasvar.engine.splits import Splits
from biasvar.kernels.arrays import Ints, frozen

# More blocks than workers even out their loads, but each block prepares the data anew.
_BLOCKS_PER_WORKER = 2


def _learn_block(
    models: Sequence[Any], data: Dataset, splits: Splits, responses: Sequence[Response], seeds: Ints
) -> Answers:
    learner = find_families(models, data)[0].learner
    assert learner is not None, "The worker chose another route than the client."
    return learner.predict(splits.rebuilt(), responses, frozen(seeds, np.int64))


class Cluster:
    """The workers, and their one copy each of the data."""

    def __init__(self, client: Any, data: Dataset, n_jobs: int | None) -> None:
        self._client, self._data, self._n_jobs = client, data, n_jobs

    @classmethod
    def active(cls, data: Dataset, n_jobs: int | None) -> "Cluster | None":
        """Return the cluster, unless there is none or this already is one of its tasks."""
        if "distributed" not in sys.modules:
            return None
        backend = get_active_backend()[0]
        is_wanted = hasattr(backend, "client") and not backend.nesting_level and n_jobs != 1
        return cls(backend.client, data, n_jobs) if is_wanted else None

    @cached_property
    def data(self) -> Any:
        """Stands for the data in a task's arguments."""
        return self._client.scatter([self._data], broadcast=True, hash=False)[0]

    def blocks(self, pieces: list[Ints]) -> list[Ints]:
        """Cut runs of splits further, so that every worker has some."""
        wanted = _BLOCKS_PER_WORKER * effective_n_jobs(self._n_jobs or -1)
        cuts = -(-wanted // len(pieces))
        return [block for piece in pieces for block in np.array_split(piece, min(cuts, len(piece)))]

    def learn(
        self,
        models: Sequence[Any],
        blocks: Iterator[tuple[Splits, Ints]],
        responses: Sequence[Response],
    ) -> Iterator[Answers]:
        """Yield the answers to blocks of splits and their seeds, in order."""
        calls = (
            delayed(_learn_block)(models, self.data, splits.rebuilt(), responses, seeds)
            for splits, seeds in blocks
        )
        return Parallel(self._n_jobs, return_as="generator", batch_size=1)(list(calls))
