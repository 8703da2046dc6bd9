"""The score of each unit under each arm, at a fit that has not seen the assignment.

The model is read once for each arm, on made-up assignments that between them give every entry
every arm. The fit to all of those together has no treatment effect, however that is parametrised.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._fit.estimators import posterior
from pymc_universal._likelihood.interface import Likelihood, Subset
from pymc_universal._likelihood.region import with_priors
from pymc_universal._model.preparation import PreparedModel
from pymc_universal._optimize.newton import ascend

STEP = 1e-4  # standard errors, over which a score is measured
#: The share of its usual weight that the prior keeps, which settles what the data leave open.
PRIOR_WEIGHT = 0.01

#: From an arm for each entry of the treatment, to the model that has those.
Reader = Callable[[np.ndarray], PreparedModel]


def _rows(model: PreparedModel) -> Subset:
    return model.likelihood(model.alternative).on()


@np.errstate(all="ignore")
def by_entry(read: Reader, length: int, n_arms: int) -> tuple[np.ndarray, Likelihood, np.ndarray]:
    """Return the scores by arm, entry and direction; a likelihood; and the entry of each row."""
    pattern = np.random.default_rng(0).permutation(length)
    arms = [(pattern + shift) % n_arms for shift in range(n_arms)]
    models = [read(each) for each in arms]
    subsets = [_rows(model) for model in models]
    z, basis = _null_fit(subsets, models[0])
    entry = _entries(read, subsets, arms, z)
    scores = np.zeros((n_arms, length, basis.shape[1]))
    for rows, arm in zip(subsets, arms, strict=True):
        effects = rows.likely_effects(z)
        for j, step in enumerate(STEP * basis.T):
            ahead, behind = (_by_row(rows, z + side * step, effects) for side in (1, -1))
            slopes = np.nan_to_num((ahead - behind) / STEP / 2, posinf=0, neginf=0)
            scores[arm, np.arange(length), j] = np.bincount(entry + 1, slopes, length + 1)[1:]
    return scores, subsets[0].likelihood, entry


def _by_row(rows: Subset, z: np.ndarray, effects: np.ndarray) -> np.ndarray:
    """Return the log-density of each row, with the variables one after another."""
    return np.concatenate(
        [each.reshape(len(each), -1).sum(axis=1) for each in rows.terms_given(z, effects)]
    )


def _null_fit(subsets: Sequence[Subset], model: PreparedModel) -> tuple[np.ndarray, np.ndarray]:
    """Return the fit, and directions that are each about a standard error long."""
    prior, parameters = model.alternative.prior(), subsets[0].likelihood.parameters
    mode = posterior.modes(subsets[0], prior, np.random.default_rng(0))[0]
    log_prior = prior.given(subsets[0], jacobian=True)

    def objective(z: np.ndarray) -> tuple[float, np.ndarray]:
        values, gradients = zip(*(rows(z) for rows in subsets), strict=True)
        penalty, slope, _ = log_prior(z)
        value = float(np.mean(values) + PRIOR_WEIGHT * penalty)
        gradient = np.mean(gradients, axis=0) + PRIOR_WEIGHT * slope
        return (value if value < math.inf else -math.inf), gradient

    box = with_priors(parameters).subregion_at(mode.z).box
    fit = ascend(
        replace(subsets[0].problem(box), objective=objective), mode.z, rough=1e-6, rounds=15
    )
    if fit.basis is None:
        raise UnsupportedModelError(
            "The model could not be fitted with the treatment reassigned: its likelihood was zero. "
            "Use a distribution under which any outcome is possible in any arm."
        )
    return fit.z, fit.basis


def _entries(
    read: Reader, subsets: Sequence[Subset], arms: Sequence[np.ndarray], z: np.ndarray
) -> np.ndarray:
    """Find the entry of the treatment that each row has, or -1."""
    outcomes, length = subsets[0].outcomes, len(arms[0])
    if any(outcome.length == length for outcome in outcomes):
        return np.concatenate(
            [o.rows if o.length == length else np.full(len(o), -1) for o in outcomes]
        )
    # The treatment is by group. Each binary digit of a row's group shows in which arm it follows.
    z, effects = z + np.linspace(0.11, 0.23, len(z)), 0 * subsets[0].likely_effects(z)
    first, second = (_by_row(rows, z, effects) for rows in subsets[:2])
    entry = np.zeros(len(first), int)
    for digit in 2 ** np.arange(max(length - 1, 1).bit_length()):
        mixed = _by_row(
            _rows(read(np.where(np.arange(length) & digit, arms[1], arms[0]))), z, effects
        )
        entry += digit * (np.abs(mixed - second) < np.abs(mixed - first))
    return np.where((first == second) | (entry >= length), -1, entry)


def covariates(likelihood: Likelihood, entry: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """List the model's columns, each with the entries of its rows."""
    ends = np.cumsum([len(outcome) for outcome in likelihood.outcomes])
    found = []
    for outcome, own in zip(likelihood.outcomes, np.split(entry, ends[:-1]), strict=True):
        found += [(column[own >= 0], own[own >= 0]) for column in outcome.covariates().T]
    return found
