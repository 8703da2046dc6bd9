"""The descriptions of the options that public functions share, written once."""

import re
import textwrap
from collections.abc import Callable
from typing import TypeVar

Function = TypeVar("Function", bound=Callable)

_DESCRIPTIONS = """
null : dict or pymc.Model
    The claim to be tested. Either a second model of the same data, or a dict from names to
    values or ranges (`Between`). A name is that of a free variable or a Deterministic, one entry
    such as "dose[mid]", or arithmetic such as "dose[mid] - dose[lo]". A variable's value may be
    a dict by coordinate label.
model : pymc.Model or bambi.Model, optional
    The full model, which is a test's alternative; or an object of pymc-marketing, CausalPy or
    pymc-extras that holds one. By default, the model in context.
method : {"auto", "e_value", "split"}, default "auto"
    "auto" gives an exact p-value where one applies, and otherwise does as "e_value" does.
    "e_value" decides by the most powerful e-value, and "split" by that of `split_lrt`.
robust : bool, default True
    Whether to widen an exact result to the sandwich's where the data call for it, so that it is
    about right even if only the model's mean is. False trusts the whole model.
estimator : str, dict, callable or Density, default "auto"
    How the training rows, D1, are fitted: "auto", "map", "posterior_mean", "predictive", a point
    fixed before seeing the data, a function from D1's indices to a point, or any `Density`.
splits : int, scheme or list of arrays, default 32
    A number of random splits; `Holdout`, `CrossFit`, `KFold`, `Subsample`, `AllSplits` or
    `Ordered`; or for each split, the indices of the held-out rows, D0.
groups : array_like, dict or str, optional
    The independent units, whose rows stay together in a split and in a sandwich: a label for each
    row, a dict of those by observed variable, or the name of a dim.
batch_size : int, optional
    The rows of each variable between looks. By default the row count grows by a tenth, to the
    end of a group if groups arrive whole. The last row is always a look.
burn_in : int, optional
    The first rows of each variable, which only train the estimate. By default 2, plus 3 for
    each parameter.
smoothing : "auto", None or Smoothing, default "auto"
    "auto" smooths a null whose likelihood is unbounded. With None, such a null is an error.
potentials : dict, optional
    The role of each `pm.Potential`: "likelihood", "prior" or "constraint". One that is plainly a
    penalty needs none.
integrate : "auto" or list of str, default "auto"
    The group effects to integrate out. Others are maximised over, which loses power.
alpha : float, default 0.05
    The level: the largest chance of an error that you accept.
random_seed : int or numpy.random.Generator, optional
    Reproduces the result. Choose it once: trying seeds until one rejects voids the guarantee.
progressbar : bool, default True
    Whether to show progress on runs of more than two seconds.
cores : int, default 1
    The number of processes over which to spread the work.
backend : {"auto", "numpy", "numba"}, default "auto"
    What runs the likelihood. Numba is several times faster once it has compiled, which takes
    10 to 60 seconds. "auto" uses it for the estimators that sample the posterior.
mean : float
    The null mean.
family : Family
    What is assumed of the distribution: `Bounded`, `CentredMomentBound`, `MomentBound`,
    `SubGaussian`, `MomentConstraints`, or the asymptotic `FiniteVariance`.
x : array_like
    The observations, in order of arrival.
mean_method : {"mixture", "klinf"}, default "mixture"
    Average the wealth of fixed bets, or compare ``n * KLinf`` with a threshold. The first
    usually stops sooner.
alternative : {"two-sided", "greater", "less"}, default "two-sided"
    With "greater", the null is that the true value is at most the one given.
order : array_like of bool, optional
    For every observation in order of arrival, whether it belongs to `x`. Without it, arms of
    one size are taken to have arrived in turn. Arms of unequal sizes then have one look, at
    all their rows, and you may call this again as they grow.
test_alpha : float, default 0.05
    The chance of ever rejecting a true null.
sequence_alpha : float, default 0.05
    The chance that any interval ever misses.
population_size : int, optional
    The size of the population, if the rows are drawn from it at random without replacement.
stream_resume : result, optional
    An earlier result of this function. Pass the rows that have arrived since. If all the old rows
    come first they are skipped, unless they are so few or so alike that they could be new ones.
entry_times : array_like, optional
    For censored lifetimes, the calendar time at which each row's follow-up began, in the units of
    the outcome. Looks are then at events, and a resumed run accepts longer follow-up of old rows.
"""
SHARED = {text.partition(" ")[0]: text for text in re.split(r"\n(?=\S)", _DESCRIPTIONS.strip())}
for _key in ("stream_resume", "mean_method", "test_alpha", "sequence_alpha"):
    SHARED[_key] = SHARED[_key].partition("_")[2]  # The prefix is not part of the option's name.
#: The sources that several functions cite.
SHARED |= {
    "universal_inference": (
        'Wasserman, Ramdas and Balakrishnan (2020). "Universal inference". PNAS.'
    ),
    "group_invariance": (
        'Pérez-Ortiz, Lardy, de Heide and Grünwald (2024). "E-statistics, group invariance and\n'
        'anytime-valid testing". Annals of Statistics.'
    ),
    "betting": (
        'Waudby-Smith and Ramdas (2024). "Estimating means of bounded random variables by\n'
        'betting". Journal of the Royal Statistical Society B.'
    ),
    "quantiles": (
        'Howard and Ramdas (2022). "Sequential estimation of quantiles with applications to A/B\n'
        'testing and best-arm identification". Bernoulli.'
    ),
    "klinf": "Honda and Takemura (2010), and Agrawal, Juneja and Koolen (2021), for KLinf.",
}


def shared(function: Function) -> Function:
    """Replace each docstring line such as ``{splits, groups}`` by those options' descriptions.

    An indented line that follows it adds to the last description.
    """

    def described(line: re.Match) -> str:
        indent, names = line.groups()
        return textwrap.indent("\n".join(SHARED[name] for name in names.split(", ")), indent)

    if function.__doc__:  # `python -OO` strips docstrings.
        function.__doc__ = re.sub(r"(?m)^( *)\{([\w, ]+)\}$", described, function.__doc__)
    return function
