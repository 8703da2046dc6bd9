"""A sample of the generated cases. `python -m generated` runs any number of them."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

from generated import cases, checks
from generated.distributions import FAMILIES
from generated.watching import OverBudget, is_refusal
from pymc_universal._fit.denominator import supremum
from pymc_universal._model.rewrites import populations

FOR_EVERY_STRUCTURE = ("fit_mle", "split_lrt", "universal_test", "confidence_set", "sequential_lrt")


def subjects(condition):
    return filter(condition, map(checks.Subject.of, itertools.count()))


def is_quick(subject):
    """Leave the integrals by quadrature, the mixtures and the large searches to the long runs."""
    case = subject.case
    is_exact = case.family == "Normal" and case.limits is None
    is_small = len(case.y) <= 100 and sum(map(np.size, case.truth.values())) <= 12
    is_costly = FAMILIES[case.family].is_mixture or case.structure == "random intercepts"
    return is_small and (is_exact or not is_costly)


def is_plain(subject):
    """Tell whether every function applies, at a moderate cost."""
    case, writing = subject.case, subject.writing
    is_regression = case.structure == "plain" and case.family in ("Normal", "Poisson")
    has_arms = case.covariate in ("rare", "late") and not case.is_sorted and case.limits is None
    is_long = writing.layout == "long" and (writing.uses_data or writing.in_bambi)
    is_usual = writing.priors == "vague" and case.is_ordinary and not case.has_empty_cell
    return is_regression and has_arms and is_long and is_usual and is_quick(subject)


@pytest.mark.long
@pytest.mark.parametrize("structure", cases.STRUCTURES)
def test_each_structure(structure):
    subject = next(subjects(lambda each: each.case.structure == structure and is_quick(each)))
    for name in FOR_EVERY_STRUCTURE:
        checks.run(name, subject)


@pytest.mark.parametrize("family", FAMILIES)
def test_each_distribution_has_scipys_likelihood(family):
    def is_wanted(subject):
        is_simple = subject.case.structure == "plain" and not subject.writing.excludes_truth
        return subject.case.family == family and subject.case.is_ordinary and is_simple

    assert checks.run("fit_mle", next(subjects(is_wanted))) is None


@pytest.mark.long
@pytest.mark.parametrize("name", ["other_priors", "other_writing"])
def test_a_model_that_is_written_again(name):
    for subject in itertools.islice(subjects(is_quick), 5):
        checks.run(name, subject)


@pytest.mark.long
@pytest.mark.parametrize("structure", ["random intercepts", "latent series"])
def test_a_group_scale(structure):
    subject = next(subjects(lambda each: each.case.structure == structure and is_quick(each)))
    checks.run("group_scale", subject)


@pytest.fixture(scope="module")
def plain():
    return next(subjects(lambda each: each.case.family == "Normal" and is_plain(each)))


@pytest.mark.parametrize("name", checks.CHECKS)
def test_each_function_answers(plain, name):
    assert checks.run(name, plain) is None


#: Cases that once broke an invariant, each for another reason.
FOUND = [
    ("sequential_lrt", 10276),  # a warm start from a fit that separation had sent to 1e47
    ("other_writing", 10468),  # an infimum inside, where the likelihood's peak is at infinity
    ("universal_test", 10164),  # PyMC's own cloglog loses digits at the priors' centre
    ("check_model", 20201),  # a fit to D1 with no noise, whose effects' covariance was lost
    ("sequential_lrt", 30037),  # a curvature that overflows beside a cloglog's plateau
    ("sequential_lrt", 40084),  # a scale at its prior's bound, whose standard error looked small
    ("other_priors", 40150),  # a fit that passed one end of a prior's range and rested on the other
    ("universal_test", 40030),  # a term whose graph has a scalar node
    ("fit_mle", 7002),  # data that take their shape from the effects
    ("universal_test", 300118),  # an explosive member, whose simulated series overflow
    ("universal_test", 300198),  # four events in all, where a refitted ratio's search fell short
    ("universal_test", 300580),  # a lowest e-value at a scale of 0, 11 nats below the fit
    ("universal_test", 310228),  # a probit whose priors have their centre far in a tail
    ("confidence_set", 310465),  # a REML t statistic whose tail is heaviest at the e-value's edge
    ("confidence_set", 310525),  # a range cut at a prior's bound, where the likelihood underflows
    ("average_effect", 330317),  # a mixture's mean, which takes its shape from a scale
    ("average_effect", 330659),  # a Gamma's mean, which PyMC multiplies by the sign of its scale
    ("meta_analysis", 351021),  # a quadrature whose error depends on the sign of a scale
    ("confidence_set", 310135),  # a scale's second peak, under a constraint on a Deterministic
    ("confidence_set", 410184),  # a nonlinear regression whose tail is heavy at its second edge
    ("average_effect", 380016),  # a value so far out that it overflows, and restricts nothing
    ("confidence_set", 401919),  # a simulated p-value that stays just above the level
    ("confidence_set", 310605),  # a remote null, whose members' counts are too large to sum
    ("summary", 500427),  # an infimum that stops inside bounds that the null's fit passes
]


@pytest.mark.long
@pytest.mark.parametrize(("name", "seed"), FOUND)
def test_a_case_that_once_failed(name, seed):
    assert checks.run(name, checks.Subject.of(seed)) is None


def test_a_search_that_stops_short_is_caught(monkeypatch, plain):
    searched = supremum._searched

    def short(*arguments):
        fit = searched(*arguments)
        return replace(fit, log_likelihood=fit.log_likelihood - 3)

    monkeypatch.setattr(supremum, "_searched", short)
    with pytest.raises(AssertionError, match="misses"):
        checks.run("split_lrt", replace(plain))


def test_a_prior_that_joins_the_null_is_caught(monkeypatch):
    def is_wanted(subject):
        is_normal = subject.case.family == "Normal" and subject.writing.priors == "vague"
        return subject.case.structure == "unit constants" and is_normal and is_quick(subject)

    def every_array(model_graph, shapes):
        return list(filter(populations.is_integrable, model_graph.free_rvs))

    monkeypatch.setattr(populations, "find", every_array)
    with pytest.raises(AssertionError, match="misses the truth"):
        checks.run("fit_mle", next(subjects(is_wanted)))


def test_too_much_work_and_a_foreign_error_are_caught(plain):
    with pytest.raises(OverBudget):
        checks.run("split_lrt", replace(plain), budget=50)
    with pytest.raises(ValueError, match="broadcast") as foreign:
        np.ones(2) + np.ones(3)
    assert not is_refusal(foreign.value)
