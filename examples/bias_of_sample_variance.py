"""Dividing by N underestimates a variance by the factor (N − 1)/N. One sample can reveal that."""

import numpy as np

import biasvar as bv

VARIANCE = 4.0


def population(rng, shape):
    return rng.normal(10.0, np.sqrt(VARIANCE), shape)


print(f"The population's variance σ² is {VARIANCE:g}. Over 100,000 samples of each size:")
print("   N   Var[m]   σ²/N    E[s²]   (N−1)/N·σ²")
for n in (2, 5, 10, 50):
    means = bv.sampling_distribution("mean", population, n=n, rounds=100_000)
    variances = bv.sampling_distribution("variance", population, n=n, rounds=100_000)
    print(
        f"{n:4}   {means.variance:.3f}    {VARIANCE / n:.3f}   "
        f"{variances.mean:.3f}   {(n - 1) / n * VARIANCE:.3f}"
    )

sample = population(np.random.default_rng(0), 10)
print("\nWith one sample of 10 and no population, resampling estimates the same bias:")
for method in (bv.bootstrap, bv.jackknife):
    result = method("variance", sample)
    print(
        f"  {method.__name__}: s² = {result.estimate:.3f}, bias {result.bias:.3f}, "
        f"corrected {result.estimate - result.bias:.3f}"
    )
print(f"The jackknife's correction is exactly the divisor N − 1: {sample.var(ddof=1):.3f}")
