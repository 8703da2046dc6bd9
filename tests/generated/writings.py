"""The ways in which users write one model, and the priors that they give it."""

from dataclasses import dataclass, replace

import bambi
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from generated.cases import FIRST_STEP, choose
from generated.distributions import FAMILIES, LINKS

LAYOUTS = {"long": 0.5, "wide": 0.35, "several": 0.15}
PRIORS = {"vague": 0.5, "tight and wrong": 0.25, "bounded away": 0.15, "x bounded away": 0.1}
POSITIVE = ("sigma", "alpha", "kappa", "nu", "tau", "step")
IN_BAMBI = ("plain", "seasons", "unit constants", "random intercepts", "lag")


@dataclass(frozen=True)
class Writing:
    in_bambi: bool
    layout: str
    is_centred: bool
    uses_power: bool  # r**t, and not exp(t * log(r))
    scalar_shape: tuple
    uses_data: bool
    is_deterministic: bool  # whether the coefficient in question is derived from a parameter
    priors: str

    @property
    def excludes_truth(self):
        return "bounded away" in self.priors

    def __str__(self):
        if self.in_bambi:
            return f"Bambi, {self.priors} priors, centred={self.is_centred}"
        return ", ".join(f"{name}={value}" for name, value in list(vars(self).items())[1:])


def draw(case, number=0):
    """Draw one of the ways of writing a case."""
    rng = np.random.default_rng([case.seed, 1, number])
    in_bambi, is_centred, uses_power, has_axis, uses_data, is_deterministic = rng.random(6) < (
        0.3, 0.5, 0.5, 0.2, 0.5, 0.15
    )  # fmt: skip
    layout, priors = choose(rng, LAYOUTS), choose(rng, PRIORS)
    family = FAMILIES[case.family]
    in_bambi = in_bambi and family.bambi and case.structure in IN_BAMBI and case.limits is None
    in_bambi = bool(in_bambi and not case.has_empty_cell and np.ptp(case.y))
    if in_bambi or case.structure in ("lag", "latent series"):
        layout = "long"
    shape = (1,) if has_axis and not in_bambi else ()
    return Writing(
        in_bambi,
        layout,
        bool(is_centred),
        bool(uses_power),
        shape,
        bool(uses_data),
        bool(is_deterministic and not in_bambi),
        priors,
    )


def with_other_priors(writing):
    names = list(PRIORS)
    return replace(writing, priors=names[(names.index(writing.priors) + 1) % len(names)])


def build(case, writing, has_x=True):
    """Return the model, and the truth in its own names. Without `x`, it is a null's model."""
    return (_in_bambi if writing.in_bambi else _in_pymc)(case, writing, has_x)


def prior(name, value, kind):
    """Return a parameter's distribution and its arguments."""
    size = float(np.mean(value))
    if name in ("psi", "r"):
        wrong = dict(alpha=4, beta=16)
        return ("Beta", wrong) if kind == "tight and wrong" else ("Uniform", dict(lower=0, upper=1))
    if name in POSITIVE:
        size = max(size, 0.1)
        if kind == "bounded away" and name not in ("tau", "step"):
            return "Uniform", dict(lower=0, upper=size / 2)
        if kind == "tight and wrong":
            return "LogNormal", dict(mu=np.log(3 * size), sigma=0.2)
        return "HalfNormal", dict(sigma=5 * size)
    bounded = {"bounded away": ("Intercept", "w"), "x bounded away": ("x", "half")}
    if name in bounded.get(kind, ()):
        return "Uniform", dict(lower=size + 0.5, upper=size + 4)
    if kind == "tight and wrong":
        return "Normal", dict(mu=0, sigma=0.2)
    return "Normal", dict(mu=0, sigma=10)


def _in_pymc(case, writing, has_x):
    truth = {name: value for name, value in case.truth.items() if np.size(value)}
    if not has_x:
        del truth["x"]
    elif writing.is_deterministic:
        truth["half"] = truth.pop("x") / 2
    with pm.Model() as model:
        free = {}
        for name, value in truth.items():
            law, arguments = prior(name, value, writing.priors)
            shape = np.shape(value) or (() if name == "step" else writing.scalar_shape)
            free[name] = getattr(pm, law)(name, **arguments, shape=shape)
        if "half" in free:
            free["x"] = pm.Deterministic("x", 2 * free["half"])
        free["latent"] = _latent(case, writing, free)
        table = np.arange(len(case.y)).reshape(case.shape)
        if writing.layout == "several":
            for time, rows in enumerate(table.T):
                _observe(f"y{time}", case, writing, free, rows)
        else:
            _observe("y", case, writing, free, table if writing.layout == "wide" else table.ravel())
    return model, truth


def _latent(case, writing, free):
    if case.structure == "random intercepts":
        if writing.is_centred:
            return pm.Normal("effect", 0, free["tau"], shape=case.shape[0])
        return free["tau"] * pm.Normal("effect", shape=case.shape[0])
    if case.structure == "latent series":
        first, n_steps = pm.Normal.dist(0, FIRST_STEP), len(case.y) - 1
        return pm.GaussianRandomWalk("level", sigma=free["step"], init_dist=first, steps=n_steps)
    return None


def _observe(name, case, writing, free, rows):
    """Add an observed variable of some rows, whose numbers have the shape that it is to have."""

    def held(label, values):
        return pm.Data(f"{name}_{label}", values[rows]) if writing.uses_data else values[rows]

    def by_unit(array):
        if writing.layout == "long":
            return array[unit]
        return array[:, None] if writing.layout == "wide" else array

    unit = held("unit", case.unit)
    terms = [free["Intercept"]] if "Intercept" in free else []
    if "x" in free:
        terms.append(free["x"] * held("x", case.x))
    if "w" in free:
        terms.append(pt.dot(held("others", case.others), free["w"]))
    if "unit" in free:
        terms.append(by_unit(free["unit"]))
    if "amplitude" in free:
        is_one_time = writing.layout == "several"
        r, time = free["r"], 1 + case.time[rows[0]] if is_one_time else held("time", 1 + case.time)
        decay = r**time if writing.uses_power else pt.exp(time * pt.log(r))
        is_shared = case.structure == "decay"
        terms.append((free["amplitude"] if is_shared else by_unit(free["amplitude"])) * decay)
    if free["latent"] is not None:
        is_series = case.structure == "latent series"
        terms.append(free["latent"] if is_series else by_unit(free["latent"]))

    family = FAMILIES[case.family]
    others = {key: free[key] for key in family.others}
    if case.structure == "unit scales":
        others = {key: by_unit(value) for key, value in others.items()}
    law, arguments = family.pymc(LINKS[case.link][1](sum(terms[1:], terms[0])), **others)
    if case.limits is not None:
        upper = held("limits", case.limits) if np.ptp(case.limits) else case.limits[0]
        law, arguments = pm.Censored, dict(dist=law.dist(**arguments), lower=None, upper=upper)
    law(name, **arguments, observed=held("observed", case.y))


def table(case):
    """Return the data as Bambi takes them."""
    others = {f"w{j}": column for j, column in enumerate(case.others.T)}
    return pd.DataFrame({"y": case.y, "x": case.x, "unit": pd.Categorical(case.unit), **others})


def _in_bambi(case, writing, has_x):
    truth = {name: value for name, value in case.truth.items() if name not in ("w", "tau")}
    if not has_x:
        del truth["x"]
    # Bambi refuses a column that never varies.
    slopes = {f"w{j}": w for j, w in enumerate(case.truth["w"]) if np.ptp(case.others[:, j])}
    terms = ["0 + unit" if "unit" in truth else "1", *(["x"] if has_x else []), *slopes]
    truth |= slopes
    priors = {}
    if writing.priors != "vague":
        for name, value in truth.items():
            law, arguments = prior("w" if name in slopes else name, value, writing.priors)
            priors[name] = bambi.Prior(law, **arguments)
    if case.structure == "random intercepts":
        terms.append("(1 | unit)")
        truth["1|unit_sigma"] = case.truth["tau"]
    model = bambi.Model(
        f"y ~ {' + '.join(terms)}",
        table(case),
        family=FAMILIES[case.family].bambi,
        link=case.link,
        priors=priors,
        noncentered=not writing.is_centred,
    )
    if writing.priors == "bounded away" and "Intercept" in truth:
        means = table(case).drop(columns=["y", "unit"]).mean()
        shift = sum(means[name] * value for name, value in truth.items() if name in means)
        truth["Intercept_centered"] = truth["Intercept"] + shift
    return model, truth
