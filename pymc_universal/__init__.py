"""Tests and confidence sets for PyMC models, with error rates that hold at every sample size."""

from importlib.metadata import version

from pymc_universal._entry.mle import fit_mle
from pymc_universal._entry.split_test import split_lrt
from pymc_universal._errors import NullFitError, SamplingWarning, UnsupportedModelError
from pymc_universal._model.null import Between
from pymc_universal._numerics.splits import AllSplits, CrossFit, Holdout, KFold, Ordered, Subsample
from pymc_universal._statistic.results.split import MLEResult, SplitResult

__version__ = version("pymc-universal")

__all__ = [
    "AllSplits",
    "Between",
    "CrossFit",
    "Holdout",
    "KFold",
    "MLEResult",
    "NullFitError",
    "Ordered",
    "SamplingWarning",
    "SplitResult",
    "Subsample",
    "UnsupportedModelError",
    "fit_mle",
    "split_lrt",
]
