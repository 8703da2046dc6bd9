"""A truth and data from a seed, with their likelihood worked out apart from the package.

The outcomes are a table of units by times, held unit by unit. Every case has a covariate `x`,
whose coefficient is the one in question.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import special, stats

from generated.distributions import FAMILIES, LINKS, log_density

#: What the predictor has besides an intercept and slopes, with the chance of each.
STRUCTURES = {
    "plain": 0.2,
    "seasons": 0.1,  # a factor with up to 12 levels, which come round in turn
    "unit constants": 0.15,  # an intercept for each unit, with no law
    "unit scales": 0.06,  # a dispersion for each unit
    "random intercepts": 0.13,
    "decay": 0.06,  # amplitude * r**t
    "unit decays": 0.1,  # the same, with an amplitude for each unit and no law
    "lag": 0.1,
    "latent series": 0.1,
}
NORMAL_ONLY = ("lag", "latent series")
#: The range of the number of units, and its chance.
SIZES = {(2, 4): 0.14, (5, 12): 0.32, (13, 40): 0.5, (300, 600): 0.04}
MOST_CONSTANTS, LONGEST_SERIES = 30, 150
COVARIATES = ("normal", "correlated", "rare", "late")
FIRST_STEP = 0.05  # the standard deviation of a latent series' first value


@dataclass(frozen=True)
class Case:
    seed: int
    family: str
    link: str
    structure: str
    covariate: str
    #: Whether the truth is at or near a boundary: no spread, no inflation or hardly any events.
    on_boundary: bool
    has_empty_cell: bool
    is_sorted: bool
    shape: tuple[int, int]
    x: np.ndarray
    others: np.ndarray  # the other covariates, with shape (n_rows, n_others)
    truth: dict
    #: The value of `x`'s coefficient that is tested, which is not always the true one.
    tested: float
    y: np.ndarray | None = None
    limits: np.ndarray | None = None  # at which each row is censored, if any is

    def __str__(self):
        flags = [
            name for name in ("on_boundary", "has_empty_cell", "is_sorted") if vars(self)[name]
        ]
        flags += ["censored"] * (self.limits is not None)
        return (
            f"{self.family} ({self.link}), {self.structure}, {self.shape[0]} x {self.shape[1]} "
            f"rows, {self.others.shape[1]} other covariates, {self.covariate} x, {flags}"
        )

    @property
    def unit(self):
        return np.repeat(np.arange(self.shape[0]), self.shape[1])

    @property
    def time(self):
        return np.tile(np.arange(self.shape[1], dtype=float), self.shape[0])

    @property
    def null_is_true(self):
        return self.tested == self.truth["x"]

    @property
    def is_ordinary(self):
        """Whether there are rows enough that a refusal would be a fault."""
        n_parameters = sum(map(np.size, self.truth.values()))
        return len(self.x) >= max(40, 8 * n_parameters) and self.structure != "unit scales"

    def predictor(self):
        """The linear predictor at the truth, less anything latent."""
        truth = self.truth
        eta = truth.get("Intercept", 0) + truth["x"] * self.x + self.others @ truth["w"]
        if self.structure == "unit constants":
            return eta + truth["unit"][self.unit]
        if self.structure in ("decay", "unit decays"):
            amplitudes = np.broadcast_to(truth["amplitude"], self.shape[0])
            return eta + amplitudes[self.unit] * truth["r"] ** (1 + self.time)
        return eta

    def law(self, eta):
        family = FAMILIES[self.family]
        others = {name: self.truth[name] for name in family.others}
        others = {k: v[self.unit] if np.ndim(v) else v for k, v in others.items()}
        return family.scipy(LINKS[self.link][0](eta), **others)

    @np.errstate(all="ignore")
    def terms(self, eta):
        law = self.law(eta)
        if self.limits is None:
            return log_density(law, self.y)
        return np.where(self.y < self.limits, log_density(law, self.y), law.logsf(self.limits))

    def log_likelihood(self, rows):
        """The log-likelihood at the truth of the rows that a mask marks."""
        eta, truth = self.predictor(), self.truth
        if not rows.any():
            return 0.0
        if self.structure == "latent series":
            steps = np.arange(len(eta))[rows]
            covariance = FIRST_STEP**2 + truth["step"] ** 2 * np.minimum.outer(steps, steps)
            covariance += truth["sigma"] ** 2 * np.eye(len(steps))
            return stats.multivariate_normal.logpdf(self.y[rows], eta[rows], covariance)
        if self.structure == "random intercepts":
            grid = np.linspace(-7, 7, 561)[:, None]
            terms = np.where(rows, self.terms(eta + truth["tau"] * grid), 0)
            by_unit = terms.reshape(len(grid), *self.shape).sum(axis=2)
            weights = special.log_softmax(-(grid**2) / 2)
            return special.logsumexp(by_unit + weights, axis=0).sum()
        return self.terms(eta)[rows].sum()


def draw(seed):
    rng = np.random.default_rng([seed, 0])
    structure = choose(rng, STRUCTURES)
    name = _family(rng, structure)
    family, shape = FAMILIES[name], _shape(rng, structure)
    on_boundary, has_empty_cell, is_sorted, is_censored = rng.random(4) < (0.15, 0.1, 0.1, 0.35)
    others = _other_covariates(rng, structure, shape, has_empty_cell)
    truth = _truth(rng, name, structure, shape[0], others.shape[1], on_boundary)
    covariate = str(rng.choice(COVARIATES))
    case = Case(
        seed=seed,
        family=name,
        link=str(rng.choice(family.links)),
        structure=structure,
        covariate=covariate,
        on_boundary=bool(on_boundary),
        has_empty_cell=bool(has_empty_cell),
        is_sorted=bool(is_sorted) and structure in ("plain", "seasons", "random intercepts"),
        shape=shape,
        x=_covariate(rng, covariate, shape, truth, others),
        others=others,
        truth=truth,
        tested=truth["x"] if rng.random() < 0.7 else 0.0,
    )
    case = _with_outcomes(rng, case)
    if is_censored and family.can_be_censored and structure not in NORMAL_ONLY:
        limits = case.law(case.predictor()).ppf(rng.uniform(0.4, 1, len(case.y)))
        limits = rng.permutation(limits)
        if seed % 2:  # One bound serves all the rows.
            limits = np.full(len(limits), np.sort(limits)[len(limits) // 2])
        case = replace(case, y=np.minimum(case.y, limits), limits=limits)
    return _sorted(case) if case.is_sorted else case


def choose(rng, chances):
    return list(chances)[rng.choice(len(chances), p=list(chances.values()))]


def _family(rng, structure):
    if structure in NORMAL_ONLY or rng.random() < 0.3:
        return "Normal"
    if structure == "unit scales":
        return str(rng.choice(["Normal", "LogNormal", "Gamma", "Weibull"]))
    has_effects = structure not in ("plain", "seasons")
    return str(rng.choice([k for k, v in FAMILIES.items() if not (has_effects and v.is_mixture)]))


def _shape(rng, structure):
    low, high = choose(rng, SIZES)
    n_units, n_times = int(rng.integers(low, high + 1)), int(rng.integers(3, 8))
    if structure == "unit scales":
        return min(n_units, int(rng.integers(2, 6))), 3 * n_times
    if structure.startswith("unit"):
        return min(n_units, MOST_CONSTANTS), n_times
    if structure == "latent series":
        return min(n_units, LONGEST_SERIES // n_times), n_times
    return n_units, n_times


def _other_covariates(rng, structure, shape, has_empty_cell):
    n_rows = shape[0] * shape[1]
    is_regression = structure in ("plain", "seasons", "lag")
    columns = [rng.normal(size=(n_rows, rng.choice([0, 1, 3, 8] if is_regression else [0, 0, 1])))]
    if structure == "seasons" or (structure == "lag" and rng.random() < 0.5):
        period = rng.choice([4, 7, 12])
        columns.append(np.eye(period)[np.arange(n_rows) % period, 1:])
    if has_empty_cell:
        first = rng.random(n_rows) < 0.4
        second = ~first & (rng.random(n_rows) < 0.5)
        columns.append(np.c_[first, second, first & second])
        if rng.random() < 0.5:
            columns.append(np.c_[~first & ~second])  # These levels sum to the intercept.
    if structure == "lag":
        columns.append(np.zeros((n_rows, 1)))  # filled in as the outcomes are drawn
    return np.hstack(columns).astype(float)


def _truth(rng, name, structure, n_units, n_others, on_boundary):
    truth = {"x": float(rng.choice([0, 0.45, -0.3])), "w": rng.normal(0, 0.25, n_others)}
    truth |= FAMILIES[name].others
    is_count = name in ("Poisson", "NegativeBinomial", "Bernoulli", "Binomial")
    level = -2.5 if on_boundary and is_count else rng.uniform(-0.3, 0.8)
    if structure == "unit constants":
        truth["unit"] = level + rng.uniform(-1, 1, n_units)
    elif structure in ("decay", "unit decays"):
        truth["amplitude"] = rng.uniform(1, 2, n_units if structure == "unit decays" else None)
        truth["r"] = rng.uniform(0.6, 0.9)
    elif structure != "latent series":
        truth["Intercept"] = level
    if structure == "unit scales":
        (dispersion,) = FAMILIES[name].others
        truth[dispersion] = truth[dispersion] * rng.uniform(0.6, 1.6, n_units)
    if structure == "random intercepts":
        truth["tau"] = 1e-4 if on_boundary else rng.uniform(0.3, 0.9)
    if structure == "latent series":
        truth["step"] = 1e-4 if on_boundary else float(rng.choice([0.05, 0.1, 0.4]))
    if structure == "lag":
        truth["w"][-1] = rng.uniform(-0.3, 0.8)
    if on_boundary and "psi" in truth:
        truth["psi"] = 1 - 1e-6
    return truth


def _covariate(rng, kind, shape, truth, others):
    n_rows = shape[0] * shape[1]
    if kind == "rare":
        return 1.0 * (rng.permutation(n_rows) < max(n_rows // 15, 1))
    if kind == "late":
        return 1.0 * (np.arange(n_rows) >= 0.75 * n_rows)
    x = rng.normal(size=n_rows)
    if kind == "normal":
        return x
    constants = truth.get("unit", truth.get("amplitude"))
    if np.ndim(constants):
        return 0.5 * x + np.repeat(stats.zscore(constants), shape[1])
    return 0.5 * x + others[:, :1].sum(axis=1)


def _with_outcomes(rng, case):
    eta, truth = case.predictor(), case.truth
    if case.structure == "random intercepts":
        eta = eta + rng.normal(0, truth["tau"], case.shape[0])[case.unit]
    if case.structure == "latent series":
        scales = np.r_[FIRST_STEP, np.full(len(eta) - 1, truth["step"])]
        eta = eta + np.cumsum(rng.normal(0, scales))
    y = case.law(eta).rvs(random_state=rng)
    if case.structure != "lag":
        return replace(case, y=y)
    others = case.others.copy()
    for row in range(1, len(y)):
        others[row, -1] = y[row - 1]
        y[row] += truth["w"][-1] * y[row - 1]
    return replace(case, y=y, others=others)


def _sorted(case):
    """List the rows by their outcomes, or the units by their means."""
    order = np.argsort(case.y, kind="stable")
    if case.structure == "random intercepts":
        order = np.argsort(
            case.y.reshape(case.shape).mean(axis=1)[case.unit] + 1e-12 * case.unit, kind="stable"
        )
    limits = None if case.limits is None else case.limits[order]
    return replace(case, y=case.y[order], x=case.x[order], others=case.others[order], limits=limits)
