"""The e-value that confines the spread and the baselines.

Its numerator draws each study's first arm from a beta-binomial or negative binomial law, and then
the second given the first. It is a mixture over those laws' centres and spreads, in closed form.
"""

from dataclasses import dataclass

import numpy as np
from scipy import special

from pymc_universal._exact.studies.model import Member, Studies

#: The first arms' centres: the member's baselines plus one of these, or a common log odds.
SHIFTS, COMMON = np.array([-1.0, -0.4, 0, 0, 0, 0.4, 1, 2, 4]), np.arange(-9, 4.0, 0.7)
#: The standard deviations of the first arms' log odds about those, and of the effects.
LEVEL_SPREADS, EFFECT_SPREADS = np.array([0.02, 0.35, 0.9, 2.5]), np.array([0.02, 0.25, 0.6, 1.5])
#: The nodes of an effect, in standard errors from its mode, and the log of each one's weight.
_EVEN = np.linspace(-7, 7, 113)
NODES, LOG_WEIGHTS = np.sinh(_EVEN), np.log(np.cosh(_EVEN) * (_EVEN[1] - _EVEN[0]))
MOVES = np.array([0, 0.3, -0.1, -0.3, -0.6, -1.2])  # of a baseline, in a fit, for each unit of τ
MAX_STEPS = 60  # of a fit, each of which moves a predictor by at most 1
N_BISECTIONS, FARTHEST = 30, 60.0  # to find that mode, within so many standard deviations


@dataclass(frozen=True)
class Evidence:
    """The events, with shape (2, n_studies). Densities leave out their binomial coefficients."""

    studies: Studies
    events: np.ndarray

    def _moments(self, predictors: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return each arm's log-density, mean and variance. The shape is (..., 2, n_studies)."""
        sizes = self.studies.sizes
        if self.studies.is_poisson:
            means = sizes * np.exp(np.minimum(predictors, 300))
            return self.events * predictors - means, means, means
        chances = special.expit(predictors)
        logs = self.events * predictors - sizes * np.logaddexp(0, predictors)
        return logs, sizes * chances, sizes * chances * (1 - chances)

    def fitted(self, contrast: float, spread: float) -> Member:
        """Return about the likeliest member, given δ and τ."""
        mode = self._joint_mode(contrast, spread)
        # Where an arm has no events, or nothing else, a wide range of its effects fits it.
        tried = mode.baselines + min(spread, spread**2) * MOVES[:, None]
        logs = [self.log_likelihoods(mode._replace(baselines=each)) for each in tried]
        return mode._replace(baselines=np.choose(np.argmax(logs, axis=0), tried))

    def _joint_mode(self, contrast: float, spread: float) -> Member:
        """Find the joint mode of the baselines and the effects, by Newton's method."""
        studies = self.studies
        baselines = np.log((self.events.sum(axis=0) + 0.5) / studies.sizes.sum(axis=0))
        w = np.zeros(len(baselines))
        for _ in range(MAX_STEPS):
            centres, loadings = studies.predictors(Member(contrast, spread, baselines))
            _, means, variances = self._moments(centres + loadings * w)
            # A quarter of an event and of a failure keep the mode finite.
            residuals = (
                self.events + 0.25 - means * (1 + 0.5 * (not studies.is_poisson) / studies.sizes)
            )
            variances = variances + 1e-3
            centre = np.average(loadings, 0, variances)
            about = loadings - centre
            along_w = (np.sum(about * residuals, 0) - w) / (1 + np.sum(about**2 * variances, 0))
            along_baselines = residuals.sum(axis=0) / variances.sum(axis=0) - centre * along_w
            changes = np.abs(along_baselines + loadings * along_w).max(axis=0)
            baselines = baselines + along_baselines / np.maximum(changes, 1)
            w += along_w / np.maximum(changes, 1)
            if changes.max() < 0.01:
                break
        return Member(contrast, spread, baselines)

    def log_likelihoods(self, member: Member) -> np.ndarray:
        """Integrate out each study's effect, whose log-density given the events is concave."""
        centres, loadings = self.studies.predictors(member)
        low, high = np.full((2, self.events.shape[1]), [[-FARTHEST], [FARTHEST]])
        for _ in range(N_BISECTIONS):
            mode = (low + high) / 2
            _, means, variances = self._moments(centres + loadings * mode)
            is_rising = np.sum(loadings * (self.events - means), axis=0) > mode
            low, high = np.where(is_rising, mode, low), np.where(is_rising, high, mode)
        errors = 1 / np.sqrt(1 + np.sum(loadings**2 * variances, axis=0))
        w = mode + errors * NODES[:, None]
        logs = self._moments(centres + loadings * w[:, None])[0].sum(axis=1) - w**2 / 2
        by_study = np.logaddexp.reduce(logs + LOG_WEIGHTS[:, None], axis=0)
        return by_study + np.log(errors / np.sqrt(2 * np.pi))

    def _predicted(
        self, arm: int, centres: np.ndarray, variances: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Score one arm under a conjugate prior. Return too the centres and variances after it."""
        y, size = self.events[arm], self.studies.sizes[arm]
        centres = np.clip(centres, -18, 18)
        if self.studies.is_poisson:
            shape, rate = 1 / variances, np.exp(-centres) / variances
            logs = special.gammaln(shape + y) - special.gammaln(shape)
            logs = logs - shape * np.log1p(size / rate) - y * np.log(rate + size)
            return logs, np.log((shape + y) / (rate + size)), 1 / (shape + y)
        a, b = (1 + np.exp(centres)) / variances, (1 + np.exp(-centres)) / variances
        logs = special.betaln(a + y, b + size - y) - special.betaln(a, b)
        return logs, np.log((a + y) / (b + size - y)), 1 / (a + y) + 1 / (b + size - y)

    def log_e_value(self, member: Member) -> float:
        """Return the evidence against a member."""
        ones = np.ones(self.events.shape[1])
        centres = np.vstack([member.baselines + SHIFTS[:, None], COMMON[:, None] * ones])
        first, centres, variances = self._predicted(0, centres, LEVEL_SPREADS[:, None, None] ** 2)
        centres = centres + self.studies.offsets + member.contrast
        second = self._predicted(1, centres, variances + EFFECT_SPREADS.reshape(-1, 1, 1, 1) ** 2)[
            0
        ]
        logs = (first + second).sum(axis=-1)
        return float(special.logsumexp(logs, b=1 / logs.size) - self.log_likelihoods(member).sum())
