"""What all the entries of a regression share: a fit, the e-value that confines θ, and the sandwich.

The e-value against a member is a Bayes factor, whose prior is mostly a Normal about that member, a
few times as wide as the likelihood. Its integral is estimated by importance sampling about the fit.
Validity: given the data, that estimate is unbiased whatever the proposal, so it is an e-value too.
"""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import optimize, special, stats

from pymc_universal._core.seeds import ESTIMATE, TRIALS, seeded_rng
from pymc_universal._exact.regression.laws import SETTLED, Quadrature
from pymc_universal._exact.regression.score import Member, RegressionModel
from pymc_universal._exact.sandwich import Clusters, Sandwich
from pymc_universal._fit.estimators import posterior
from pymc_universal._invariant.regression import LeastSquares
from pymc_universal._likelihood.interface import Likelihood
from pymc_universal._likelihood.moments import Prior

PRIOR_VARIANCE = 3.5  # over that of the estimate
#: The weight of a fixed Cauchy prior, which keeps the e-value high far from the data.
FIXED_WEIGHT = 0.1
N_DRAWS = 256
SLIGHT = 0.003  # the power of the Cauchy prior that leaves a fit as good as the likelihood's own


@dataclass(frozen=True)
class Centre:
    """A regression, with its data."""

    model: RegressionModel
    likelihood: Likelihood
    prior: Prior
    clusters: Clusters
    seed: int

    @cached_property
    def _widths(self) -> np.ndarray:
        """The scale of a Cauchy prior on each search coordinate."""
        coordinates = self.model.coordinates
        return 2 * np.where(
            coordinates.is_bounded | (coordinates.places < 0), 1.0, self.model.units
        )

    @property
    def is_alone(self) -> bool:
        """Whether there is nothing to confine: one parameter, in a likelihood with one peak."""
        return self.model.coordinates.size == 1 and self.likelihood.one_peak

    def jacobian(self, x: np.ndarray) -> np.ndarray:
        """Return the slopes of θ along the search coordinates. Shape (n_params, n_params)."""
        return self.model.frame.T @ self.model.coordinates.jacobian(x)

    def _root(self, x: np.ndarray, member: Member) -> np.ndarray:
        """Factor the covariance of the search coordinates, under the Cauchy prior."""
        jacobian = self.jacobian(x)
        precision = jacobian.T @ member.information @ jacobian
        precision += np.diag(2 / (self._widths**2 + x**2))
        return np.linalg.inv(np.linalg.cholesky(precision)).T

    def _member_at(self, x: np.ndarray) -> Member:
        """Find the laws at a point, with no nodes to start from."""
        model = self.model
        natural = model.coordinates.natural(x)
        pairs = zip(model.variables, model.supports, strict=True)
        return Member(model, [Quadrature.fitted(*pair, natural) for pair in pairs], natural)

    @np.errstate(all="ignore")
    def _climb(self, start: np.ndarray, root: np.ndarray, power: float) -> np.ndarray:
        """Maximise the likelihood times a power of the Cauchy prior."""

        def loss(steps: np.ndarray) -> tuple[float, np.ndarray]:
            x = start + root @ steps
            value, score = self.model.log_likelihood(self.model.coordinates.natural(x))
            value -= power * np.log1p((x / self._widths) ** 2).sum()
            gradient = score @ self.jacobian(x) - power * 2 * x / (self._widths**2 + x**2)
            return (-value, -gradient @ root) if np.isfinite(value) else (1e30, steps)

        found = optimize.minimize(loss, 0 * start, jac=True, method="BFGS", tol=1e-4)
        return start + root @ found.x

    def _start(self) -> np.ndarray:
        rng = seeded_rng(self.seed, ESTIMATE)
        parameters = self.likelihood.parameters
        z = posterior.modes(self.likelihood.on(), self.prior, rng)[0].z
        x = self.model.coordinates.at(parameters.natural(z, parameters.nothing_fixed()))
        return np.where(self.model.coordinates.is_bounded, np.clip(x, -25, 25), x)

    def _mode(self) -> np.ndarray:
        x = self._start()
        return self._climb(x, self._root(x, self._member_at(x)), 1.0)

    @cached_property
    def _fit(self) -> tuple[np.ndarray, Member]:
        x = self._mode()
        return x, self._member_at(x)

    @property
    def x(self) -> np.ndarray:
        """The mode under the Cauchy prior, which exists even under separation."""
        return self._fit[0]

    @cached_property
    def root(self) -> np.ndarray:
        """A factor of the covariance about it. Shape (n_params, n_params)."""
        return self._root(*self._fit)

    @cached_property
    def lost(self) -> float:
        """The mass that the nodes of any member may miss, over all the rows."""
        laws = self._fit[1].laws
        return sum(max(law.quadrature.rows.counts.sum() * SETTLED, 10 * law.lost) for law in laws)

    def member(self, natural: np.ndarray) -> Member:
        """Find the laws at some natural values."""
        return Member(self.model, [law.quadrature for law in self._fit[1].laws], natural)

    @cached_property
    def _draws(self) -> tuple[np.ndarray, np.ndarray]:
        """Values of θ, and the logs of their likelihoods over the proposal's density and count."""
        model, natural = self.model, self._fit[1].natural
        root = self.jacobian(self.x) @ self.root
        noise = seeded_rng(self.seed, TRIALS).standard_normal((N_DRAWS, len(root)))
        steps = noise @ root.T
        points = natural + steps @ model.frame.T
        logs = [
            model.log_likelihood(each)[0] if model.coordinates.contains(each) else -np.inf
            for each in points
        ]
        log_proposals = stats.norm.logpdf(noise).sum(axis=1) - np.linalg.slogdet(root)[1]
        return points @ model.frame, logs - log_proposals - math.log(N_DRAWS)

    @cached_property
    def log_fixed_numerator(self) -> float:
        """The log of the weighted numerator under the Cauchy prior, which ignores the member."""
        points, log_weights = self._draws
        log_priors = stats.cauchy.logpdf(points, 0, self.model.units).sum(axis=1)
        return math.log(FIXED_WEIGHT) + float(special.logsumexp(log_weights + log_priors))

    def _log_terms(self, member: Member, widening: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        points, log_weights = self._draws
        gaps = points - member.natural @ self.model.frame
        precision = member.information / PRIOR_VARIANCE / widening
        log_constant = np.linalg.slogdet(precision / (2 * math.pi))[1] / 2
        logs = log_weights + log_constant - np.sum(gaps @ precision * gaps, axis=1) / 2
        return np.append(logs + math.log1p(-FIXED_WEIGHT), self.log_fixed_numerator), gaps

    def log_e_value(self, member: Member) -> float:
        """Return the evidence against a member."""
        return float(np.logaddexp.reduce(self._log_terms(member)[0])) - member.log_likelihood

    def log_e_gradient(self, member: Member) -> np.ndarray:
        """Return its gradient along θ."""
        logs, gaps = self._log_terms(member)
        shares = special.softmax(logs)[:-1]
        spread = (gaps.T * shares) @ gaps / PRIOR_VARIANCE
        direct = member.information @ (shares @ gaps) / PRIOR_VARIANCE - member.score
        return direct + member.gradient((shares.sum() * member.inverse - spread) / 2)

    @cached_property
    def peak(self) -> tuple[np.ndarray, Member]:
        """The search coordinates and the laws at the likelihood's own peak, near enough."""
        x = self._climb(self.x, self.root, SLIGHT)
        return x, self.member(self.model.coordinates.natural(x))

    @cached_property
    def linearised(self) -> tuple[LeastSquares, Sandwich]:
        """The scores at the peak as a least-squares problem, with a term for each predictor."""
        member = self.peak[1]
        designs, residuals, kurtoses, labels = [], [], [], []
        first = 0
        for rows, law, design in zip(
            self.model.variables, member.laws, self.model.slopes, strict=True
        ):
            sources = rows.distinct.sources
            scores = rows.observed(rows.predictors(member.natural))[1]
            information = np.moveaxis(law.information, 2, 0)
            norms = np.sqrt(information.diagonal(axis1=1, axis2=2) + 1e-200)[..., None]
            variances, axes = np.linalg.eigh(information / norms / norms.mT)
            is_used = variances > 1e-8
            whiteners = (axes / norms * (is_used / np.sqrt(np.abs(variances) + 1e-200))[:, None]).mT
            fourth = [law.mean(law.combined(each.T) ** 4) for each in whiteners.swapaxes(0, 1)]
            is_used = is_used[sources]
            designs.append(((whiteners @ information)[sources] @ design.swapaxes(0, 1))[is_used])
            residuals.append((whiteners[sources] @ scores.T[..., None])[is_used, 0])
            kurtoses.append(np.transpose(fourth)[sources][is_used] - 3)
            labels.append(self.clusters.labels[first + np.nonzero(is_used)[0]])
            first += len(is_used)
        fit = LeastSquares(np.vstack(designs), np.concatenate(residuals), scaled=False)
        clusters = Clusters(np.concatenate(labels), self.clusters.are_given)
        return fit, Sandwich(fit.basis, fit.residuals, clusters, np.concatenate(kurtoses))

    @cached_property
    def moves_mean(self) -> np.ndarray:
        """Marks the coordinates of θ on which some outcome's mean depends."""
        member = self._fit[1]
        found = np.zeros(len(member.score), dtype=bool)
        for law, design in zip(member.laws, self.model.distinct_slopes, strict=True):
            y = law.nodes.outcomes[0]
            deviations = y - law.mean(y).repeat(law.nodes.sizes)
            changes = np.einsum("kn,knp->np", law.mean(deviations * law.scores), design)
            variances = np.einsum("knp,kln,lnp->np", design, law.information, design)
            sizes = np.sqrt(np.abs(variances)) * law.mean(np.abs(deviations))[:, None]
            found |= (np.abs(changes) > 0.02 * sizes).any(axis=0)
        return found
