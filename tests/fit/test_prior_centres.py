"""A search starts where the priors say that the parameters are."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import pymc_universal as pu


@pytest.mark.parametrize("upper", [None, 5000])
def test_a_narrow_peak_at_a_truncated_prior_s_mean_is_found(rng, upper):
    x = np.linspace(-1, 1, 60)
    y = rng.normal(5 * x)
    with pm.Model():
        place = pm.TruncatedNormal("place", 731.3, 0.01, lower=0, upper=upper)
        pm.Normal("y", 5 * x * pm.math.exp(-(((place - 731.3) / 0.01) ** 2)), 1, observed=y)
        assert pu.fit_mle().log_likelihood >= stats.norm.logpdf(y, 5 * x).sum() - 1e-6
