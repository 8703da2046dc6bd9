"""Telling whether earlier outcomes steered a regression's covariates.

The invariant e-value may be watched only if the covariates owe nothing to the level of earlier
outcomes. Where a dose is raised after each low response, it rejects a true null twice as often as
it should. Such a covariate's later values predict the present error, which shows it.
"""

import numpy as np
from scipy import stats

from pymc_universal._invariant.regression import span
from pymc_universal._sequential.tolerances import STEERING_LEADS, STEERING_LEVEL, STEERING_ROWS


def is_steered(table: np.ndarray, n_null_columns: int) -> bool:
    """Test the covariates' leads, by F-tests.

    `table` has shape (n_rows, n_columns): the null's columns, the added ones and the outcome.
    """
    covariates = table[:STEERING_ROWS, :-1]
    y = table[:STEERING_ROWS, -1]
    for lead in (each for each in STEERING_LEADS if each < len(y)):
        present = span(covariates[:-lead])
        residual = y[:-lead] - present @ (present.T @ y[:-lead])
        for later in (covariates[lead:, n_null_columns:], covariates[lead:]):
            added = span(later, beyond=present)
            count = added.shape[1]
            degrees = len(residual) - present.shape[1] - added.shape[1]
            if not (count and degrees > 0 and residual.any()):
                continue
            share = np.sum((added.T @ residual) ** 2) / (residual @ residual)
            if stats.beta.sf(share, count / 2, degrees / 2) < STEERING_LEVEL:
                return True
    return False
