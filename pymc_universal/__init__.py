"""Tests and confidence sets for PyMC models, with error rates that hold at every sample size."""

from importlib.metadata import version

from pymc_universal._entry.confidence import confidence_set
from pymc_universal._entry.loading import load
from pymc_universal._entry.mle import fit_mle
from pymc_universal._entry.selection import select_model
from pymc_universal._entry.sequential import confidence_sequence, sequential_lrt
from pymc_universal._entry.split_test import split_lrt
from pymc_universal._errors import NullFitError, SamplingWarning, UnsupportedModelError
from pymc_universal._model.null import Between
from pymc_universal._numerics.splits import AllSplits, CrossFit, Holdout, KFold, Ordered, Subsample
from pymc_universal._statistic.densities import Density
from pymc_universal._statistic.results.sequential import ConfidenceSequence, SequentialResult
from pymc_universal._statistic.results.sets import ConfidenceSet, Selection
from pymc_universal._statistic.results.split import MLEResult, SplitResult
from pymc_universal._statistic.smoothing import Smoothing

__version__ = version("pymc-universal")

__all__ = [
    "AllSplits",
    "Between",
    "ConfidenceSequence",
    "ConfidenceSet",
    "CrossFit",
    "Density",
    "Holdout",
    "KFold",
    "MLEResult",
    "NullFitError",
    "Ordered",
    "SamplingWarning",
    "Selection",
    "SequentialResult",
    "Smoothing",
    "SplitResult",
    "Subsample",
    "UnsupportedModelError",
    "confidence_sequence",
    "confidence_set",
    "fit_mle",
    "load",
    "select_model",
    "sequential_lrt",
    "split_lrt",
]
