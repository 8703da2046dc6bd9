"""The score of each unit under each arm, at a fit that has not seen the assignment.

The model is read once for each arm, on made-up assignments that between them give every entry
every arm. The fit to all of those together has no treatment effect, however that is parametrised.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._experiments.tolerances import PATTERN_SEED
from pymc_universal._fit.estimators import posterior
from pymc_universal._likelihood.interface import Subset
from pymc_universal._likelihood.moments import Prior
from pymc_universal._likelihood.region import with_priors
from pymc_universal._model.analysis import linear
from pymc_universal._model.prepare import user_data
from pymc_universal._model.prepare.preparation import PreparedModel
from pymc_universal._optimize.newton import ascend

STEP = 1e-4  # standard errors, over which a score is measured
#: The share of its usual weight that the prior keeps, which settles what the data leave open.
PRIOR_WEIGHT = 0.01
FEW_ENTRIES = 32  # with no more, one trial could agree with a wrong guess at the terms' entries
MOST_WRONG = 0.1  # the share of the terms that may follow other entries than their own
HUGE = 1e100  # stands for an infinite value in a column, and can be squared

#: From an arm for each entry of the treatment, to the model that has those.
Reader = Callable[[np.ndarray], PreparedModel]


def _rows(model: PreparedModel) -> Subset:
    return model.likelihood(model.alternative).on()


@dataclass(frozen=True)
class Scorer:
    """The model under each made-up assignment. An entry is one of the treatment's.

    Attributes
    ----------
    subsets : list of Subset
        The likelihood of all the rows, under each of those assignments.
    arms : numpy.ndarray
        The assignments. Shape (n_arms, n_entries).
    entry : numpy.ndarray
        The entry that each term of the likelihood is credited to, or -1. Shape (n_terms,).
    responds : numpy.ndarray
        Marks the terms that change with the treatment. Shape (n_terms,).
    may_redescend : bool
        Whether a far outcome's score may fall back to 0, as a Student-t's does.
    """

    subsets: list[Subset]
    prior: Prior
    arms: np.ndarray
    entry: np.ndarray
    responds: np.ndarray
    may_redescend: bool

    def with_values(self, values: np.ndarray) -> np.ndarray:
        """Fit other outcomes, which are given in the order of their terms, and score them."""
        subsets = [rows.likelihood.with_values(values).on() for rows in self.subsets]
        # Validity: the fit starts afresh. A start from the real outcomes would know the assignment.
        return self.at(subsets, *_null_fit(subsets, self.prior))

    @np.errstate(all="ignore")
    def at(self, subsets: Sequence[Subset], z: np.ndarray, basis: np.ndarray) -> np.ndarray:
        """Return the scores at a fit. Shape (n_arms, n_entries, n_directions)."""
        length = self.arms.shape[1]
        scores = np.zeros((*self.arms.shape, basis.shape[1]))
        for rows, arm in zip(subsets, self.arms, strict=True):
            effects = rows.likely_effects(z)
            for j, step in enumerate(STEP * basis.T):
                ahead, behind = (_terms(rows, z + side * step, effects) for side in (1, -1))
                slopes = np.nan_to_num((ahead - behind) / STEP / 2, posinf=0, neginf=0)
                by_entry = np.bincount(self.entry + 1, slopes, length + 1)[1:]
                scores[arm, np.arange(length), j] = by_entry
        return scores


@np.errstate(all="ignore")
def by_entry(read: Reader, length: int, n_arms: int) -> tuple[Scorer, np.ndarray, np.ndarray]:
    """Return the means to score any outcomes, the real ones' scores, and the model's columns.

    The last has shape (n_entries, n_columns).
    """
    pattern = np.random.default_rng(PATTERN_SEED).permutation(length)
    arms = np.array([(pattern + shift) % n_arms for shift in range(n_arms)])
    models = [read(each) for each in arms]
    subsets = [_rows(model) for model in models]
    compiled = models[0].alternative
    prior = compiled.prior()
    z, basis = _null_fit(subsets, prior)
    entry, responds = _entries(read, subsets, arms, z)
    likelihood = subsets[0].likelihood
    is_continuous = all(outcome.continuous.all() for outcome in likelihood.outcomes)
    is_monotone = likelihood.one_peak or not linear.not_normal(compiled.model_graph)
    scorer = Scorer(subsets, prior, arms, entry, responds, is_continuous and not is_monotone)
    covariates = _covariates(models[0], subsets[0], z, entry, length)
    return scorer, scorer.at(subsets, z, basis), covariates


def _terms(rows: Subset, z: np.ndarray, effects: np.ndarray) -> np.ndarray:
    """Return each term of the log-likelihood, row by row, with the variables one after another."""
    return np.concatenate([each.ravel() for each in rows.terms_given(z, effects)])


def _terms_per_row(rows: Subset, z: np.ndarray) -> list[int]:
    """Count the terms in one row of each observed variable."""
    return [each[0].size for each in rows.terms_given(z, rows.likely_effects(z))]


@np.errstate(all="ignore")
def _null_fit(subsets: Sequence[Subset], prior: Prior) -> tuple[np.ndarray, np.ndarray]:
    """Return the fit, and directions that are each about a standard error long."""
    parameters = subsets[0].likelihood.parameters
    mode = posterior.modes(subsets[0], prior, np.random.default_rng(0))[0]
    log_prior = prior.given(subsets[0], jacobian=True)

    def objective(z: np.ndarray) -> tuple[float, np.ndarray]:
        values, gradients = zip(*(rows(z) for rows in subsets), strict=True)
        penalty, slope, _ = log_prior(z)
        value = float(np.mean(values) + PRIOR_WEIGHT * penalty)
        gradient = np.mean(gradients, axis=0) + PRIOR_WEIGHT * slope
        return (value if value < math.inf else -math.inf), gradient

    box = with_priors(parameters).subregion_at(mode.z).box
    problem = replace(subsets[0].problem(box), objective=objective)
    fit = ascend(problem, mode.z, rough=1e-6, rounds=15)
    if fit.basis is None:
        raise UnsupportedModelError(
            "The model could not be fitted with the treatment reassigned: its likelihood was zero. "
            "Use a distribution under which any outcome is possible in any arm."
        )
    return fit.z, fit.basis


def _entries(
    read: Reader, subsets: Sequence[Subset], arms: np.ndarray, z: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Find the entry of the treatment that each term reads, or -1, and mark those that read any.

    The treatment may be by row, by group, or along another axis of the outcomes. So some entries
    are moved to their second arm, and the terms that follow are noted.
    """
    length = len(arms[0])
    per_row = _terms_per_row(subsets[0], z)
    effects = 0 * subsets[0].likely_effects(z)
    z = z + np.linspace(0.11, 0.23, len(z))  # where the treatment has some effect
    by_assignment = np.array([_terms(rows, z, effects) for rows in subsets])
    first, second = by_assignment[:2]
    responds_to_any = (by_assignment != first).any(axis=0)
    responds = np.isfinite(first - second) & (first != second)

    def follows(is_moved: np.ndarray) -> np.ndarray:
        mixed = _terms(_rows(read(np.where(is_moved, arms[1], arms[0]))), z, effects)
        return np.abs(mixed - second) < np.abs(mixed - first)

    is_moved = np.random.default_rng(0).permutation(length) % 2 == 1
    followed = follows(is_moved)

    def share_wrong(entry: np.ndarray) -> float:
        is_wrong = (entry < 0) | (is_moved[entry] != followed)
        return is_wrong[responds].sum() / max(responds.sum(), 1)

    rows = [np.where(each.length == length, each.rows, -1) for each in subsets[0].outcomes]
    by_row = np.concatenate(list(map(np.repeat, rows, per_row)))
    if length > FEW_ENTRIES and share_wrong(by_row) == 0:
        return by_row, responds_to_any
    # Each binary digit of a term's entry shows in whether it follows the entries with that digit.
    traced = np.zeros(len(first), int)
    for digit in 2 ** np.arange((length - 1).bit_length()):
        traced += digit * follows(np.arange(length) & digit > 0)
    traced = np.where(responds & (traced < length), traced, -1)
    if share_wrong(traced) == 0:
        is_by_row = np.array_equal(traced[responds], by_row[responds])
        return by_row if is_by_row else traced, responds_to_any
    # A term of a series reads earlier entries too, and is credited to that of its own row.
    is_square = any(length in outcome.values.shape[1:] for outcome in subsets[0].outcomes)
    if (by_row >= 0).any() and not is_square:
        return min(by_row, traced, key=share_wrong), responds_to_any
    if share_wrong(by_row) == 0:
        return by_row, responds_to_any
    if share_wrong(traced) > MOST_WRONG:
        raise UnsupportedModelError(
            "One term of the likelihood reads the treatment of several units, as a multivariate "
            "outcome across the units does, so no unit has a score of its own. Write the model "
            "with the units along the first axis of the outcomes."
        )
    return traced, responds_to_any


def _covariates(
    model: PreparedModel, rows: Subset, z: np.ndarray, entry: np.ndarray, length: int
) -> np.ndarray:
    """Gather the data that the model reads by entry, in the shape (n_entries, n_columns)."""
    per_row = _terms_per_row(rows, z)
    ends = np.cumsum([len(o) * size for o, size in zip(rows.outcomes, per_row, strict=True)])
    found = [np.zeros((length, 0))]
    for outcome, own in zip(rows.outcomes, np.split(entry, ends[:-1]), strict=True):
        own = own.reshape(len(outcome), -1)
        of_row = own.max(axis=1)
        if ((own == of_row[:, None]) | (own < 0)).all():
            by_row = outcome.covariates()
            by_entry = np.zeros((length, by_row.shape[1]))
            by_entry[of_row[of_row >= 0]] = by_row[of_row >= 0]
            found.append(by_entry)
            continue
        # The entries lie along another axis than the rows.
        for array in user_data.arrays_behind(model.alternative, outcome.name):
            for axis in np.flatnonzero(np.equal(array.shape, length)):
                found.append(np.moveaxis(array, axis, 0).reshape(length, -1))
    return np.nan_to_num(np.hstack(found).astype(float), posinf=HUGE, neginf=-HUGE)
