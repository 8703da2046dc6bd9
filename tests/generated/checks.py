"""The invariants of each public function that takes a model, called at its defaults.

Whatever the function, `run` also watches each supremum, the work done and the errors raised.
"""

import math
import warnings
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from helpers import assert_inverts_the_test

import pymc_universal as pu
from generated import cases, clusters, crossed, studies, writings
from generated.watching import TOLERANCE, is_refusal, watched

#: A valid e-value passes this for one true null in a million.
INCREDIBLE = math.log(1e6)
#: Evaluations of the likelihood that one check may use.
BUDGET = 400_000


@dataclass(frozen=True)
class Subject:
    """A case, as it is written in one way."""

    case: cases.Case
    writing: writings.Writing

    @classmethod
    def of(cls, seed):
        case = cases.draw(seed)
        return cls(case, writings.draw(case))

    def __str__(self):
        return f"seed {self.case.seed}: {self.case}; {self.writing}"

    @cached_property
    def _built(self):
        return writings.build(self.case, self.writing)

    @property
    def truth(self):
        return self._built[1]

    @property
    def options(self):
        return {"model": self._built[0], "random_seed": self.case.seed, "progressbar": False}

    @property
    def null(self):
        return {"x": self.case.tested}

    @property
    def entry(self):
        return "x[0]" if self.writing.scalar_shape else "x"

    @cached_property
    def without_x(self):
        return writings.build(self.case, self.writing, has_x=False)[0]

    @cached_property
    def split(self):
        return pu.split_lrt(self.null, **self.options)

    @cached_property
    def universal(self):
        return pu.universal_test(self.null, **self.options)

    def rows(self, units, n_units):
        """Mark the rows in some units. None if the units are neither rows nor the table's lines."""
        marked = np.isin(np.arange(n_units), units)
        if n_units == len(self.case.y):
            return marked
        return marked[self.case.unit] if n_units == self.case.shape[0] else None

    def new_data(self):
        if self.writing.in_bambi:
            return writings.table(self.case).head(4)
        data = self.options["model"].data_vars
        return {each.name: each.get_value() for each in data if "observed" not in each.name}


def is_credible(log_e_value, is_true=True):
    assert not math.isnan(log_e_value), "the e-value is NaN"
    assert not is_true or log_e_value < INCREDIBLE, f"a true null has log e = {log_e_value:.3g}"


def fit_mle(subject):
    """The likelihood at the truth is SciPy's, so no prior has joined it; and it is maximised."""
    case, model = subject.case, subject.options["model"]
    expected = case.log_likelihood(np.ones(len(case.y), dtype=bool))
    if subject.writing.excludes_truth:  # This function keeps the priors' bounds.
        assert not math.isnan(pu.fit_mle(model=model).log_likelihood)
        return
    best = pu.fit_mle(model=model).log_likelihood
    assert best > expected - TOLERANCE, (
        f"the maximum misses the truth by {expected - best:.3g} nats"
    )
    at_truth = pu.fit_mle(subject.truth, model=model).log_likelihood
    allowed = TOLERANCE + 1e-3 * case.shape[0] * (case.structure == "random intercepts")
    assert -TOLERANCE < at_truth - expected < allowed, (
        f"the likelihood is {at_truth - expected:.3g} off"
    )


def split_lrt(subject):
    """Every denominator is at least SciPy's likelihood of D0, given D1, at the truth."""
    is_credible(subject.split.log_e_value, subject.case.null_is_true)
    if subject.case.null_is_true:
        _assert_reaches_the_truth(subject, subject.split)


def _assert_reaches_the_truth(subject, result):
    case = subject.case
    if result.smoothing:
        return
    whole = case.log_likelihood(np.ones(len(case.y), dtype=bool))
    for d0, log_denominator in zip(result.splits, result.log_denominators, strict=True):
        rows = subject.rows(d0, result.splits.n_units)
        if rows is not None:
            missed = whole - case.log_likelihood(~rows) - log_denominator
            assert missed < TOLERANCE, f"a denominator misses SciPy's truth by {missed:.3g} nats"


def universal_test(subject):
    result = subject.universal
    is_credible(result.log_e_value, subject.case.null_is_true)
    member = {name: value for name, value in subject.truth.items() if name != "x"}
    if "half" in member:
        member["half"] = subject.case.tested / 2
    if "Intercept_centered" in member:
        del member["Intercept"]
    if not result.report.maximised:
        missed = result.log_e_value - result.log_e_value_at(member)
        assert not missed > TOLERANCE, f"the e-value is {missed:.3g} nats above a member's"
    assert not subject.case.null_is_true or result.p_value > 1e-6, "a true null has a tiny p-value"
    if result.exact_p_value is None:
        return
    for factor in (1, 0.7, 1.5):
        moved = {name: np.multiply(value, factor) for name, value in member.items()}
        try:
            at_member = result.p_value_at(member if "half" in member else moved)
        except ValueError:
            assert factor != 1  # It has left a simplex, or the range of a chance.
            continue
        assert at_member <= result.p_value * (1 + 1e-6), (
            f"p = {result.p_value:.4g} is below a member's {at_member:.4g}, by {result.method}"
        )


def other_priors(subject):
    """A prior that is no population's law changes no denominator."""
    first = subject.split
    second = replace(subject, writing=writings.with_other_priors(subject.writing)).split
    assert first.integrated == second.integrated, "other priors change what is integrated out"
    if first.smoothing or second.smoothing:  # The bandwidth is fitted with the priors.
        return
    both = np.array([first.log_denominators, second.log_denominators])
    # An infinite one is no evidence, which is always safe.
    changes = np.ptp(both[:, np.isfinite(both).all(axis=0)], axis=0)
    assert not (changes > 10 * TOLERANCE).any(), f"priors move a denominator by {changes.max():.3g}"


def other_writing(subject):
    """Two ways of writing a model have the same null, and give the same answer."""
    case = subject.case
    first, second = (
        Subject(case, replace(writings.draw(case, number), priors="vague")) for number in (0, 1)
    )
    first = subject if first.writing == subject.writing else first
    maxima = [
        pu.fit_mle(each.null, model=each.options["model"]).log_likelihood
        for each in (first, second)
    ]
    other = f"when written as {second.writing}"
    assert np.ptp(maxima) < 10 * TOLERANCE, f"the null's maximum moves {np.ptp(maxima):.3g} {other}"
    results = first.universal, second.universal
    logs = [each.log_e_value for each in results]
    is_exact = ["Normal linear" in each.method and "exact" in each.method for each in results]
    assert is_exact[0] == is_exact[1], f"the exact test is gained or lost {other}"
    # Elsewhere the answer is random, and its random numbers go by the layout and the priors.
    same_draws = {(each.writing.in_bambi, each.writing.layout) for each in (first, second)}
    if is_exact[0] or same_draws in ({(False, "long")}, {(False, "wide")}, {(False, "several")}):
        allowed = TOLERANCE if is_exact[0] else 0.5 + 0.1 * abs(logs[0])
        is_same = max(logs) < 0 or abs(logs[0] - logs[1]) < allowed
        assert is_same, f"log e goes from {logs[0]:.3g} to {logs[1]:.3g} {other}"


def sequential_lrt(subject):
    result = pu.sequential_lrt(subject.null, **subject.options)
    is_credible(np.max(result.log_e_values, initial=-np.inf), subject.case.null_is_true)
    if result.checkpoint.totals is not None:
        assert result.times[0] == len(result.checkpoint.totals.seen), "the first totals only train"


def invariant_test(subject):
    result = pu.invariant_test(subject.null, **subject.options)
    is_credible(result.log_e_value, subject.case.null_is_true)


def equivalence_test(subject):
    above = subject.case.truth["x"] + 0.01
    is_credible(pu.equivalence_test(subject.entry, above, above + 3, **subject.options).log_e_value)


def check_model(subject):
    is_credible(pu.check_model(**subject.options).log_e_value)


def confidence_set(subject):
    """The set is the inverse of the test with the same options and seed."""
    result = assert_inverts_the_test(subject.entry, **subject.options)
    is_credible(result.log_e_value({subject.entry: subject.case.truth["x"]}))


def group_scale(subject):
    """A scale of Normal effects is tested at its truth, and its set is the inverse of its test."""
    name = next((k for k in ("tau", "1|unit_sigma", "step") if k in subject.truth), None)
    if name is None or subject.case.family not in ("Normal", "LogNormal"):
        return
    member = {k: value for k, value in subject.truth.items() if k != name}
    if "Intercept_centered" in member:
        del member["Intercept"]
    result = pu.universal_test({name: subject.truth[name]}, **subject.options)
    assert result.p_value > 1e-6, "a true scale has a tiny p-value"
    if result.exact_p_value is not None:
        at_truth = result.p_value_at(member)
        assert at_truth <= result.p_value, f"p = {result.p_value:.4g} is below {at_truth:.4g}"
        assert_inverts_the_test(subject.entry.replace("x", name), **subject.options)


def derived(subject):
    """A one-sided null on a product or a ratio of two coefficients holds its true member."""
    truth, seed = subject.truth, subject.case.seed
    if (
        not subject.case.truth["x"]
        or subject.writing.in_bambi
        or not {"x", "Intercept"} <= set(truth)
    ):
        return
    x, intercept = subject.case.truth["x"], float(truth["Intercept"])
    name, value = [
        (f"Intercept / {subject.entry}", intercept / x),
        (f"Intercept * {subject.entry}", intercept * x),
    ][seed % 2]
    null = {name: pu.Between(-np.inf, value) if seed % 4 < 2 else pu.Between(value, np.inf)}
    _assert_reaches_the_truth(subject, pu.split_lrt(null, splits=4, **subject.options))
    result = pu.universal_test(null, **subject.options)
    assert result.p_value > 1e-6, "a true null has a tiny p-value"
    if result.exact_p_value is not None:
        at_truth = result.p_value_at(truth)
        assert at_truth <= result.p_value, f"p = {result.p_value:.4g} is below {at_truth:.4g}"


def meta_analysis(subject):
    """The seed's own studies get the exact tail, however they are written. Its truth is kept."""
    model, truth = studies.build(subject.case.seed)
    name = "tau" if subject.case.seed % 3 == 0 else "mu"
    result = pu.universal_test({name: truth[name]}, **subject.options | {"model": model})
    assert "simulating the studies" in result.method, f"the method is {result.method}"
    assert result.p_value > 1e-4, "a true null has a tiny p-value"
    if "baseline" in truth and result.p_value < 0.3:
        at_truth = result.p_value_at(truth)
        assert at_truth <= result.p_value, f"p = {result.p_value:.4g} is below {at_truth:.4g}"


def crossed_effects(subject):
    """A covariate within the seed's own subjects and items gets an exact tail, at any items."""
    model, truth = crossed.build(subject.case.seed)
    result = pu.universal_test({"b": truth["b"]}, **subject.options | {"model": model})
    assert "given the total" in result.method, f"the method is {result.method}"
    assert result.p_value > 1e-4, "a true null has a tiny p-value"
    at_truth = result.p_value_at(truth)
    assert at_truth <= result.p_value, f"p = {result.p_value:.4g} is below {at_truth:.4g}"


def cluster_trial(subject):
    """The seed's own trial gets an exact tail for its treatment or its intercept."""
    model, truth = clusters.build(subject.case.seed)
    name = "a" if subject.case.seed % 4 == 0 and "c" not in truth else "b"
    result = pu.universal_test({name: truth[name]}, **subject.options | {"model": model})
    assert "simulating the groups" in result.method, f"the method is {result.method}"
    assert result.p_value > 1e-4, "a true null has a tiny p-value"
    at_truth = result.p_value_at(truth)
    assert at_truth <= result.p_value, f"p = {result.p_value:.4g} is below {at_truth:.4g}"


def confidence_sequence(subject):
    result = pu.confidence_sequence("x", **subject.options)
    lower, upper = (ends[~np.isnan(ends)] for ends in (result.lower, result.upper))
    is_nested = (lower[1:] >= lower[:-1]).all() and (upper[1:] <= upper[:-1]).all()
    assert is_nested, "the intervals are not nested"


def summary(subject):
    result = pu.summary(**subject.options)
    if subject.case.truth["x"] == 0 and subject.entry in result.summary().index:
        is_credible(math.log(np.fmax(result.summary().loc[subject.entry, "e_value"], 1)))
    if result.check is not None:
        is_credible(result.check.log_e_value)


def _with_models(function, subject):
    options = subject.options
    models = {"without x": subject.without_x, "with x": options.pop("model")}
    return function(models, **options)


def compare(subject):
    e_values = _with_models(pu.compare, subject).e_values
    is_credible(math.log(max(e_values["with x"], 1)))
    is_credible(math.log(max(e_values["without x"], 1)), subject.case.truth["x"] == 0)


def select_model(subject):
    (test,) = _with_models(pu.select_model, subject).tests
    is_credible(test.log_e_value, subject.case.truth["x"] == 0)


def prediction_set(subject):
    """A set holds its median."""
    new_data = subject.new_data()
    new_data = new_data if len(new_data) else None
    sets = pu.prediction_set(new_data, **subject.options)
    assert len(sets.summary()), "no row has a set"
    if sets.lower is not None:
        is_inside = (sets.lower <= sets.prediction) & (sets.prediction <= sets.upper)
        assert is_inside.all(), "a set leaves out its own median"


def prediction_by_level(subject):
    """Of the rows of each level, about half are held out, and few of those are missed."""
    case, new_data = subject.case, subject.new_data()
    if subject.writing.in_bambi:
        new_data = writings.table(case)
    by = "x" if subject.writing.in_bambi else "y_x"
    sets = pu.prediction_set(new_data, by=by, alpha=0.25, **subject.options)
    for level, n_held_out in zip(
        *sets.thresholds[["level", "n_calibration"]].T.values, strict=True
    ):
        n_covered = sets.contains(case.y)[case.x == level].sum()
        assert n_covered >= 0.75 * (n_held_out + 1), "too few held-out rows of a level are covered"


def prediction_in_new_groups(subject):
    """The old rows, passed as new groups, are covered at least as often as the held-out ones."""
    case, new_data = subject.case, subject.new_data()
    if subject.writing.in_bambi:
        new_data = writings.table(case).assign(unit=-1)
    elif "y_unit" in new_data:
        new_data["y_unit"] = -1
    sets = pu.prediction_set(new_data, alpha=0.25, **subject.options)
    if sets.is_in_new_group is not None:
        assert case.structure == "random intercepts", "a new group has no population"
        (n_held_out,) = sets.thresholds["n_calibration"]
        covered = sets.contains(case.y).sum() / case.shape[1]
        assert covered >= 0.75 * (n_held_out + 1), "too few held-out groups are covered"


def confidence_band(subject):
    band = pu.confidence_band(subject.new_data(), **subject.options)
    assert not (band.lower > band.upper).any(), "the band's ends are crossed"


def average_effect(subject):
    """With no coefficient there is no effect, and the test of that agrees with the interval."""
    treatment = "x" if subject.writing.in_bambi else "y_x"
    table = pu.average_effect(treatment, simultaneous=False, **subject.options).summary()
    assert not (table.lower > table.estimate).any(), "the estimate is below its interval"
    assert not (table.upper < table.estimate).any(), "the estimate is above its interval"
    assert subject.case.truth["x"] or (table.p_value > 1e-6).all(), "no effect has a tiny p-value"
    holds_0 = (table.lower < 0) & (table.upper > 0)
    assert (table.p_value[~holds_0] < 0.06).all(), "0 is outside the interval, and not rejected"


def sample_size(subject):
    null = {"x": subject.case.truth["x"] + 2}
    options = {"truth": subject.truth, "n_sims": 50, "max_size": 400} | subject.options
    result = pu.sample_size(null, **options)
    assert 4 <= result.size <= 400, "the size is out of its range"
    assert math.isfinite(result.error), "the size has no error"


def randomization_test(subject):
    treatment = "x" if subject.writing.in_bambi else "y_x"
    result = pu.randomization_test(treatment, **subject.options)
    assert 1 / 1000 <= result.p_value <= 1, "the p-value is no rank among 1,000"
    if len(result.arms) == 2:
        lower, upper = result.interval()
        assert result.reject or lower <= 0 <= upper, "the interval leaves out a shift of 0"


def monte_carlo_lrt(subject):
    result = pu.monte_carlo_lrt(subject.null, **subject.options)
    assert result.statistic > -TOLERANCE, "the null's maximum is above the model's"


def simulate_power(subject):
    result = pu.simulate_power(subject.null, truth=subject.truth, **subject.options)
    is_credible(np.max(result.log_e_values), subject.case.null_is_true)


#: The checks that may refuse an ordinary case, since they apply only to some models or data.
PREDICTING = (prediction_set, prediction_by_level, prediction_in_new_groups)
PARTICULAR = (invariant_test, *PREDICTING, confidence_band, randomization_test)
PARTICULAR += (average_effect, sample_size)
WITH_OWN_MODELS = (meta_analysis, crossed_effects, cluster_trial)
IN_ORDER = (sequential_lrt, confidence_sequence)
SIMULATING = (monte_carlo_lrt, simulate_power)
CHECKS = {
    check.__name__: check
    for check in (
        fit_mle,
        split_lrt,
        universal_test,
        other_priors,
        other_writing,
        equivalence_test,
        check_model,
        confidence_set,
        group_scale,
        derived,
        meta_analysis,
        crossed_effects,
        cluster_trial,
        summary,
        compare,
        select_model,
        *SIMULATING,
        *IN_ORDER,
        *PARTICULAR,
    )
}


def run(name, subject, budget=BUDGET):
    """Make one check. Return the message of any refusal that the case excuses."""
    check, case = CHECKS[name], subject.case
    is_excused = (
        check in PARTICULAR
        or (check in IN_ORDER and case.is_sorted)
        or (check in SIMULATING and case.structure == "lag")  # A lag cannot be redrawn.
        or (check is simulate_power and subject.writing.excludes_truth)
    )
    with (
        warnings.catch_warnings(),
        watched({} if check in WITH_OWN_MODELS else subject.truth, budget),
    ):
        warnings.filterwarnings("error", module="pymc_universal")
        try:
            check(subject)
        except Exception as error:
            if not is_refusal(error):
                raise
            assert is_excused or not case.is_ordinary, f"an ordinary case is refused: {error}"
            return str(error)
    return None
