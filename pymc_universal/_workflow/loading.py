"""Reading a saved result."""

import os

from pymc_universal._betting.results import ClosestNull, Plan
from pymc_universal._check.findings import Finding
from pymc_universal._check.result import ModelCheck
from pymc_universal._core import storage
from pymc_universal._core.result import Result
from pymc_universal._core.splits import Splits
from pymc_universal._fit.report import ModelReport
from pymc_universal._fit.smoothing import Smoothing
from pymc_universal._invariant.result import InvariantResult
from pymc_universal._sequential.forecasts import Particles
from pymc_universal._sequential.process import Progress
from pymc_universal._sequential.results import Checkpoint, ConfidenceSequence, SequentialResult
from pymc_universal._sets.profile import EntrySet
from pymc_universal._sets.result import ConfidenceSet, VariableSets
from pymc_universal._simulation.results import MonteCarloResult, Power
from pymc_universal._split.result import SplitResult
from pymc_universal._workflow.many import MergedEvidence
from pymc_universal._workflow.mle import MLEResult
from pymc_universal._workflow.selection import Selection

#: All that a file may hold. These names, and those of their fields, are part of the file format.
SAVED = (
    Checkpoint, ConfidenceSequence, ConfidenceSet, ModelReport, MLEResult, Particles, Progress,
    EntrySet, Selection, SequentialResult, Smoothing, SplitResult, Splits, VariableSets, ClosestNull,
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
