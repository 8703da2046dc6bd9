"""Tests and confidence sets for PyMC models, with error rates that hold at every sample size."""

from importlib.metadata import version

from pymc_universal._betting.arms.compare_arms import compare_arms
from pymc_universal._betting.arms.result import ArmComparison
from pymc_universal._betting.differences import mean_difference_sequence, mean_difference_test
from pymc_universal._betting.families import (
    Bounded,
    CentredMomentBound,
    FiniteVariance,
    MomentBound,
    MomentConstraints,
    SubGaussian,
)
from pymc_universal._betting.means import (
    closest_null,
    klinf,
    mean_confidence_sequence,
    mean_test,
    plan_mean_test,
)
from pymc_universal._betting.quantiles import quantile_confidence_sequence, quantile_test
from pymc_universal._betting.results import ClosestNull, Plan
from pymc_universal._check.check_model import check_model
from pymc_universal._check.result import ModelCheck
from pymc_universal._core.errors import NullFitError, SamplingWarning, UnsupportedModelError
from pymc_universal._core.sequences import ConfidenceSequence, SequentialResult
from pymc_universal._core.splits import AllSplits, CrossFit, Holdout, KFold, Ordered, Subsample
from pymc_universal._effects.average_effect import average_effect
from pymc_universal._effects.result import AverageEffect
from pymc_universal._experiments.randomization import randomization_test
from pymc_universal._experiments.result import RandomizationResult
from pymc_universal._fit.estimators.densities import Density
from pymc_universal._fit.smoothing import Smoothing
from pymc_universal._invariant.invariant_test import invariant_test
from pymc_universal._invariant.result import InvariantResult
from pymc_universal._likelihood.bounds import Between
from pymc_universal._prediction.band_result import ConfidenceBand
from pymc_universal._prediction.confidence_band import confidence_band
from pymc_universal._prediction.prediction_set import prediction_set
from pymc_universal._prediction.set_result import PredictionSet
from pymc_universal._sequential.confidence_sequence import confidence_sequence
from pymc_universal._sequential.sequential_lrt import sequential_lrt
from pymc_universal._sets.confidence_set import confidence_set
from pymc_universal._sets.result import ConfidenceSet
from pymc_universal._simulation.monte_carlo import monte_carlo_lrt
from pymc_universal._simulation.power import simulate_power
from pymc_universal._simulation.results import MonteCarloResult, Power
from pymc_universal._simulation.sample_size import sample_size
from pymc_universal._simulation.size_result import SampleSize
from pymc_universal._split.result import SplitResult
from pymc_universal._split.split_lrt import split_lrt
from pymc_universal._universal.result import UniversalResult
from pymc_universal._universal.universal_test import universal_test
from pymc_universal._workflow.compare import ModelComparison, compare
from pymc_universal._workflow.equivalence import equivalence_test
from pymc_universal._workflow.loading import load
from pymc_universal._workflow.many import MergedEvidence, e_bh, merge_e_values
from pymc_universal._workflow.mle import MLEResult, fit_mle
from pymc_universal._workflow.selection import Selection, select_model
from pymc_universal._workflow.summary import summary
from pymc_universal._workflow.summary_result import Summary

__version__ = version("pymc-universal")

__all__ = [
    "AllSplits",
    "ArmComparison",
    "AverageEffect",
    "Between",
    "Bounded",
    "CentredMomentBound",
    "ClosestNull",
    "ConfidenceBand",
    "ConfidenceSequence",
    "ConfidenceSet",
    "CrossFit",
    "Density",
    "FiniteVariance",
    "Holdout",
    "InvariantResult",
    "KFold",
    "MLEResult",
    "MergedEvidence",
    "ModelCheck",
    "ModelComparison",
    "MomentBound",
    "MomentConstraints",
    "MonteCarloResult",
    "NullFitError",
    "Ordered",
    "Plan",
    "Power",
    "PredictionSet",
    "RandomizationResult",
    "SampleSize",
    "SamplingWarning",
    "Selection",
    "SequentialResult",
    "Smoothing",
    "SplitResult",
    "SubGaussian",
    "Subsample",
    "Summary",
    "UniversalResult",
    "UnsupportedModelError",
    "average_effect",
    "check_model",
    "closest_null",
    "compare",
    "compare_arms",
    "confidence_band",
    "confidence_sequence",
    "confidence_set",
    "e_bh",
    "equivalence_test",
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
    "prediction_set",
    "quantile_confidence_sequence",
    "quantile_test",
    "randomization_test",
    "sample_size",
    "select_model",
    "sequential_lrt",
    "simulate_power",
    "split_lrt",
    "summary",
    "universal_test",
]
