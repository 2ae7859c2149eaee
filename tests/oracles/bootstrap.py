"""Naive resampling, with no shortcut."""

import numpy as np


def jackknife_values(statistic, *arrays):
    rows = range(len(arrays[0]))
    return np.array([statistic(*(np.delete(a, row, axis=0) for a in arrays)) for row in rows])
