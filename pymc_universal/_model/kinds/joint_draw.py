"""Rows that are the entries of one multivariate draw, as in a Gaussian process.

The terms of any rows sum to their marginal density. So the likelihood of some rows given others is
a ratio of two such sums, which `Likelihood.on` forms.
"""

from dataclasses import dataclass

import numpy as np

from pymc_universal._model.kinds.independent_rows import IndependentRows, RowsLikelihood
from pymc_universal._model.model_graph import ModelGraph


@dataclass(frozen=True)
class _JointLikelihood(RowsLikelihood):
    is_product = False

    def _depends(self, units: np.ndarray, given: np.ndarray) -> bool:
        return True


class JointDraw(IndependentRows):
    """Compiled as rows are, but with every row dependent on every other."""

    likelihood = _JointLikelihood

    @staticmethod
    def applies(model_graph: ModelGraph) -> bool:
        """Tell whether some variable is one such draw."""
        return any(obs.dependence == "joint" for obs in model_graph.observed)
