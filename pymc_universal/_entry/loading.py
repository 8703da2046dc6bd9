"""Reading a saved result."""

import os

from pymc_universal._numerics import storage
from pymc_universal._numerics.splits import Splits
from pymc_universal._statistic.findings import Finding
from pymc_universal._statistic.forecasts import Particles
from pymc_universal._statistic.process import Position
from pymc_universal._statistic.profile import Section
from pymc_universal._statistic.results.base import Result
from pymc_universal._statistic.results.check import ModelCheck
from pymc_universal._statistic.results.classical import InvariantResult, MonteCarloResult
from pymc_universal._statistic.results.handling import Handling
from pymc_universal._statistic.results.means import ClosestNull, Plan
from pymc_universal._statistic.results.power import MergedEvidence, Power
from pymc_universal._statistic.results.sequential import (
    Checkpoint,
    ConfidenceSequence,
    SequentialResult,
)
from pymc_universal._statistic.results.sets import ConfidenceSet, Selection, Variable
from pymc_universal._statistic.results.split import MLEResult, SplitResult
from pymc_universal._statistic.smoothing import Smoothing

#: All that a file may hold. These names, and those of their fields, are part of the file format.
SAVED = (
    Checkpoint, ConfidenceSequence, ConfidenceSet, Handling, MLEResult, Particles, Position,
    Section, Selection, SequentialResult, Smoothing, SplitResult, Splits, Variable, ClosestNull,
    Plan, Finding, ModelCheck, MergedEvidence, Power, InvariantResult, MonteCarloResult,
)  # fmt: skip


def load(path: str | os.PathLike[str]) -> Result:
    """Read the result that `save` wrote. The file holds numbers and text only, and no code is run.

    Parameters
    ----------
    path : str or path-like
        The file.

    Returns
    -------
    Result
        A result of the kind that was saved. A sequential one can be passed as `resume`.

    Raises
    ------
    ValueError
        If the file is cut short, is not a saved result, or comes from a newer release.
    """
    return storage.read(path, {kind.__name__: kind for kind in SAVED})
