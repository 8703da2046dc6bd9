"""Tests and confidence sets for PyMC models, with error rates that hold at every sample size."""

from importlib.metadata import version

from pymc_universal import _plots  # noqa: F401  (registers each result's plot)
from pymc_universal._entry.check import check_model
from pymc_universal._entry.classical import invariant_test, monte_carlo_lrt
from pymc_universal._entry.confidence import confidence_set
from pymc_universal._entry.differences import mean_difference_sequence, mean_difference_test
from pymc_universal._entry.loading import load
from pymc_universal._entry.many import e_bh, merge_e_values
from pymc_universal._entry.means import (
    closest_null,
    klinf,
    mean_confidence_sequence,
    mean_test,
    plan_mean_test,
)
from pymc_universal._entry.mle import fit_mle
from pymc_universal._entry.power import simulate_power
from pymc_universal._entry.selection import select_model
from pymc_universal._entry.sequential import confidence_sequence, sequential_lrt
from pymc_universal._entry.split_test import split_lrt
from pymc_universal._errors import NullFitError, SamplingWarning, UnsupportedModelError
from pymc_universal._model.null import Between
from pymc_universal._numerics.means.families import (
    Bounded,
    MomentBound,
    MomentConstraints,
    SubGaussian,
)
from pymc_universal._numerics.splits import AllSplits, CrossFit, Holdout, KFold, Ordered, Subsample
from pymc_universal._statistic.densities import Density
from pymc_universal._statistic.results.check import ModelCheck
from pymc_universal._statistic.results.classical import InvariantResult, MonteCarloResult
from pymc_universal._statistic.results.means import ClosestNull, Plan
from pymc_universal._statistic.results.power import MergedEvidence, Power
from pymc_universal._statistic.results.sequential import ConfidenceSequence, SequentialResult
from pymc_universal._statistic.results.sets import ConfidenceSet, Selection
from pymc_universal._statistic.results.split import MLEResult, SplitResult
from pymc_universal._statistic.smoothing import Smoothing

__version__ = version("pymc-universal")

__all__ = [
    "AllSplits",
    "Between",
    "Bounded",
    "ClosestNull",
    "ConfidenceSequence",
    "ConfidenceSet",
    "CrossFit",
    "Density",
    "Holdout",
    "InvariantResult",
    "KFold",
    "MLEResult",
    "MergedEvidence",
    "ModelCheck",
    "MomentBound",
    "MomentConstraints",
    "MonteCarloResult",
    "NullFitError",
    "Ordered",
    "Plan",
    "Power",
    "SamplingWarning",
    "Selection",
    "SequentialResult",
    "Smoothing",
    "SplitResult",
    "SubGaussian",
    "Subsample",
    "UnsupportedModelError",
    "check_model",
    "closest_null",
    "confidence_sequence",
    "confidence_set",
    "e_bh",
    "fit_mle",
    "invariant_test",
    "klinf",
    "load",
    "mean_confidence_sequence",
    "mean_difference_sequence",
    "mean_difference_test",
    "mean_test",
    "merge_e_values",
    "monte_carlo_lrt",
    "plan_mean_test",
    "select_model",
    "sequential_lrt",
    "simulate_power",
    "split_lrt",
]
