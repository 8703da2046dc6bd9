"""No model form rejects a true null more often than alpha. `pytest -m slow -s` prints the rates."""

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special

import pymc_universal as pu

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::FutureWarning")]
RUNS, SPLITS, N = 40, 4, 120
X = np.random.default_rng(0).normal(size=N)
G, T = np.arange(N) // 10, np.tile(np.linspace(1, 6, 10), 12)
FORMS = {}


def form(build):
    """Register a function from a generator to a true null, having made the model in context."""
    FORMS[build.__name__] = build
    return build


def line(x=X):
    return pm.Normal("a", 0, 10) + pm.Normal("b", 0, 10) * x


def normal(mean, y, scale=None):
    pm.Normal("y", mean, pm.HalfNormal("s", 10) if scale is None else scale, observed=y)


def effects():
    return pm.HalfNormal("tau", 2) * pm.Normal("u", shape=12)


@form
def decay_with_fixed_amplitudes(rng):
    y = rng.normal(np.linspace(80, 120, 12)[G] * np.exp(-0.3 * T), 10)
    normal(pm.Normal("A", 0, 10, shape=12)[G] * pt.exp(-pm.HalfNormal("k") * T), y)
    return {"k": 0.3}


@form
def saturation_with_fixed_tops(rng):
    y = rng.normal(np.linspace(30, 50, 12)[G] * T / (2 + T))
    normal(pm.Normal("top", 0, 1, shape=12)[G] * T / (pm.HalfNormal("half", 5) + T), y)
    return {"half": 2}


@form
def logistic_growth(rng):
    curve = pm.HalfNormal("top", 50) * pt.sigmoid(pm.HalfNormal("r") * (T - pm.Normal("mid", 3, 3)))
    normal(curve, rng.normal(40 * special.expit(1.5 * (T - 3)), 2))
    return {"r": 1.5}


@form
def compound_growth(rng):
    level = 10 * pt.cumprod((1 + pm.Normal("g", 0, 0.1)) * np.ones(N))
    normal(level + pm.Normal("b") * X, rng.normal(10 * 1.01 ** np.arange(1, N + 1)))
    return {"b": 0}


@form
def unknown_period(rng):
    t = np.sort(np.random.default_rng(1).uniform(0, 30, 60))
    w = 2 * np.pi / pm.Uniform("P", 2, 20)
    wave = pm.Normal("sine") * pt.sin(w * t) + pm.Normal("cosine") * pt.cos(w * t)
    normal(pm.Normal("c") + wave, rng.normal(2 * np.sin(2 * np.pi * t / rng.uniform(2, 6) + 1)))
    return {"c": 0}


@form
def switchpoint(rng):
    early = pm.DiscreteUniform("k", 0, 40) > np.arange(40)
    rate = pt.switch(early, pm.Exponential("early", 0.2), pm.Exponential("late", 0.2))
    pm.Poisson("y", rate, observed=rng.poisson(np.where(np.arange(40) < 25, 6, 2)))
    return {"late": 2}


@form
def scale_beyond_its_prior(rng):
    normal(line(), rng.normal(0, 60, N), pm.Uniform("s", 0, 10))
    return {"b": 0}


@form
def intercept_of_the_wrong_sign(rng):
    normal(pm.HalfNormal("a") + pm.Normal("b") * (X + 2), rng.normal(-5, 1, N))
    return {"b": 0}


@form
def conjugate_prior(rng):
    s = pm.HalfNormal("s", 5)
    normal(pm.Normal("mu", 0, s, shape=12)[G], rng.normal(10 + rng.normal(size=12)[G]), s)
    return {"s": 1}


@form
def small_integers(rng):
    age, dose = (40 + 10 * X).astype("int8"), (1 + G % 8).astype("int8")
    normal(age * (dose * pm.Normal("b")), rng.normal(0.5 * age * dose))
    return {"b": 0.5}


@form
def random_intercepts(rng):
    normal(line() + effects()[G], rng.normal(rng.normal(size=12)[G]))
    return {"b": 0}


@form
def no_group_variance(rng):
    u = pm.Normal("u", pm.Normal("mu"), pm.HalfNormal("tau"), shape=12)
    normal(u[G], rng.normal(size=N))
    return {"tau": 0}


@form
def random_slopes(rng):
    normal(line() + effects()[G] * X, rng.normal(rng.normal(size=12)[G] * X))
    return {"b": 0}


@form
def grouped_counts(rng):
    y = rng.poisson(np.exp(1 + 0.5 * rng.normal(size=12)[G]))
    pm.Poisson("y", pt.exp(line() + effects()[G]), observed=y)
    return {"b": 0}


@form
def right_censored(rng):
    limit = rng.uniform(0, 3, N)
    law = pm.Weibull.dist(pm.HalfNormal("k", 2), pt.exp(line()))
    pm.Censored("y", law, None, limit, observed=np.minimum(rng.weibull(1.5, N), limit))
    return {"b": 0}


@form
def censored_wald(rng):
    law = pm.Wald.dist(pm.HalfNormal("mu", 5), pm.HalfNormal("lam", 30))
    pm.Censored("y", law, None, 2.5, observed=np.minimum(rng.wald(2, 20, N), 2.5))
    return {"mu": 2}


@form
def survival_in_poisson_form(rng):
    life, limit = rng.exponential(np.exp(-0.5 * X)), rng.uniform(0, 3, N)
    pm.Poisson("y", np.minimum(life, limit) * pt.exp(line()), observed=(life < limit) * 1)
    return {"b": 0.5}


@form
def zero_truncated(rng):
    y = rng.poisson(0.6, 10 * N)
    pm.Truncated("y", pm.Poisson.dist(pt.exp(line())), lower=1, observed=y[y > 0][:N])
    return {"b": 0}


@form
def zero_inflated_amount(rng):
    p, amount = pm.Beta("p", 1, 1), pm.Exponential.dist(pm.HalfNormal("rate", 50))
    y = np.where(rng.random(N) < 0.3, 0.0, rng.exponential(0.05, N))
    pm.Mixture("y", [p, 1 - p], [pm.DiracDelta.dist(0.0), amount], observed=y)
    return {"p": 0.3}


@form
def zero_inflated_counts(rng):
    y = rng.poisson(3, N) * (rng.random(N) < 0.7)
    pm.ZeroInflatedPoisson("y", pm.Beta("psi", 1, 1), pt.exp(line()), observed=y)
    return {"b": 0}


@form
def one_component(rng):
    y = rng.normal(size=N)
    w, mu = pm.Dirichlet("w", np.ones(2)), pm.Normal("mu", 0, 5, shape=2)
    pm.NormalMixture("y", w, mu, pm.HalfNormal("s"), observed=y)
    with pm.Model(model=None) as null:
        normal(pm.Normal("mu"), y)
    return null


@form
def a_mixtures_weight(rng):
    w, rates = pm.Dirichlet("w", np.ones(2)), pm.Exponential("rates", [1, 0.1])
    pm.Mixture("y", w, pm.Poisson.dist(rates), observed=rng.poisson(rng.choice([1, 8], N)))
    return {"w": [0.5, 0.5]}


@form
def autoregression(rng):
    y = np.zeros(N)
    for t in range(1, N):
        y[t] = 0.7 * y[t - 1] + rng.normal()
    rho, start = pm.Normal("rho", shape=2), pm.Normal.dist()
    pm.AR("y", rho, sigma=pm.HalfNormal("s"), init_dist=start, observed=y)
    return {"rho": {1: 0}}


@form
def random_walks(rng):
    y, start = rng.normal(size=(4, 30)).cumsum(axis=1), pm.Normal.dist()
    pm.GaussianRandomWalk(
        "y", pm.Normal("m", shape=4), pm.HalfNormal("s"), init_dist=start, observed=y
    )
    return {"m": 0}


@form
def panel_with_a_standardised_lag(rng):
    table = rng.normal(rng.normal(size=(20, 1)), 1, (20, 7))
    x, y = table[:, :-1].T.ravel(), table[:, 1:].T.ravel()
    lag = pm.Normal("b") * (x - x.mean()) / x.std()
    normal(pm.Normal("a", 0, 5, shape=20)[np.arange(N) % 20] + lag, y)
    return {"b": 0}


@form
def unit_root_with_a_gap(rng):
    level, kept = rng.normal(size=101).cumsum(), np.arange(100) != 50
    normal(line(level[:-1][kept]), np.diff(level)[kept])
    return {"b": 0}


@form
def spatial_maps(rng):
    y, ring = rng.normal(size=(40, 6)), np.roll(np.eye(6), 1, 0) + np.roll(np.eye(6), -1, 0)
    pm.CAR(
        "y",
        np.zeros(6),
        ring,
        alpha=pm.Beta("alpha", 1, 1),
        tau=pm.HalfNormal("tau", 5),
        observed=y,
    )
    with pm.Model(model=None) as null:
        normal(0, y)
    return null


@form
def ordered_probit(rng):
    cuts = pm.Normal("c", [-1, 1], 2, transform=pm.distributions.transforms.ordered)
    pm.OrderedProbit("y", pm.Normal("b") * X, cuts, observed=rng.integers(0, 3, N))
    return {"b": 0}


@form
def hand_written_density(rng):
    def logp(y, mean, s):
        return -abs(y - mean) / s - pt.log(2 * s)

    pm.CustomDist("y", line(), pm.HalfNormal("s"), logp=logp, observed=rng.laplace(size=N))
    return {"b": 0}


@form
def heavy_tails(rng):
    nu, s = 1 + pm.Exponential("nu", 0.1), pm.HalfNormal("s")
    pm.StudentT("y", nu=nu, mu=line(), sigma=s, observed=rng.standard_t(3, N))
    return {"b": 0}


def formula(text, y, **options):
    table = pd.DataFrame({"x": 170 + 8 * X, "t": T, "g": G, "y": y})
    table["status"] = np.where(table.y == table.y.max(), "right", "none")
    return bambi.Model(text, table, **options)


@form
def bambi_bounded_intercept(rng):
    priors = {"Intercept": bambi.Prior("Uniform", lower=30, upper=120)}
    return {"x": 0.9}, formula("y ~ x", rng.normal(70 + 7.2 * X, 5), priors=priors)


@form
def bambi_scale_model(rng):
    return {"x": 0}, formula(bambi.Formula("y ~ x", "sigma ~ t"), rng.normal(50, np.exp(T / 3)))


@form
def bambi_censored(rng):
    return {"x": 0}, formula("censored(y, status) ~ x", np.minimum(rng.normal(5, 2, N), 6))


@form
def bambi_mixed(rng):
    return {"t": 0}, formula("y ~ t + (1 | g)", rng.normal(rng.normal(size=12)[G]))


@form
def bambi_counts(rng):
    return {"x": 0}, formula("y ~ x", rng.negative_binomial(3, 0.4, N), family="negativebinomial")


@pytest.mark.parametrize("name", FORMS)
def test_a_true_null_is_seldom_rejected(name):
    rng, logs = np.random.default_rng(1), []
    for _ in range(RUNS):
        with pm.Model() as model:
            made = FORMS[name](rng)
        null, model = made if isinstance(made, tuple) else (made, model)
        logs.append(
            pu.split_lrt(
                null, model=model, splits=SPLITS, random_seed=rng, progressbar=False
            ).log_e_value
        )
    rejections = int((np.array(logs) >= np.log(20)).sum())
    print(f"{name}: {rejections} of {RUNS} rejected; highest log e {max(logs):.1f}")
    assert rejections <= 0.05 * RUNS
