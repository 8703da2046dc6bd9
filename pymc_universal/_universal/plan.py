"""The choice of a method, for tests, sets, sequences and simulations alike.

A choice that looked at the outcomes could keep the luckiest of several tests, and that has no error
rate. So `choose` and `choose_tail` are handed only records that have no outcomes in them.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from pymc_universal._core import arguments
from pymc_universal._universal.paths import MIN_GROUPS

# The methods, as results name them.
INVARIANT = "the invariant e-value of a Normal linear null"
INVARIANT_SPLITS = "invariant splits against a Normal linear null"
TANGENT = "the invariant e-value along the mean's tangent"
MOVING = "numerators that move with the null"
SPLIT = "the split likelihood ratio"
NO_TEST = "no test, since the null fits all that the model does"

# The ways to an exact p-value, as results name them.
CLOSED_FORM = "the exact t or χ² law of a Normal linear model"
F_TEST = "the exact F or χ² law of a Normal linear model"
SCAN = "the exact tail of the largest F statistic, by simulation"
PIVOT = "the exact tail of the likelihood ratio of standardised residuals, by simulation"
SIMULATED = "the exact tail of a REML t statistic, by simulation"
QUADRATIC_FORM = "the exact tail of a studentised REML score"
ACROSS_BLOCKS = "the highest tail of a t statistic across independent blocks of groups"
RUN_FORWARD = "the exact tail of a t statistic, by simulating the series forward"
ENUMERATED = "the exact tail of the likelihood ratio, over every two-by-two table"
CONDITIONAL = "the exact binomial law of one count, given the total of two"
REFITTED = "the exact tail of the likelihood ratio, by simulation"
OVER_BOUNDS = "the exact tail of the likelihood ratio, over the censoring bounds that were not seen"
CONVOLVED = "the exact tail of the efficient score, by convolution"
GIVEN_TOTALS = "the exact tail of the efficient score, given the total of each group"
BETWEEN_GROUPS = "the exact tail of a quasi-likelihood t statistic, by simulating the groups"
BY_STUDY = "the exact tail of a random-effects statistic, by simulating the studies"
ONE_ARM = "the exact binomial or Poisson law of one arm's count"
#: Those ways, the sharpest first, each with its reason.
TAILS = {
    CLOSED_FORM: "The null is about one number of a Normal linear model.",
    F_TEST: "The null and the alternative are Normal linear models.",
    SCAN: "The null is a Normal linear model, and some parameter of the mean means nothing in it.",
    PIVOT: "The null is a Normal linear model, and the alternative shifts and stretches with it.",
    SIMULATED: "The outcomes are Normal, and the null is about one number of their linear mean.",
    QUADRATIC_FORM: "The outcomes are Normal, and the null is one number of their covariance.",
    ACROSS_BLOCKS: "The outcomes are Normal, in groups, and their covariance has many parameters.",
    RUN_FORWARD: "The null is about one number of a Normal regression on its own earlier outcomes.",
    ENUMERATED: "The null compares two proportions, with few enough trials to list every table.",
    CONDITIONAL: "The null compares two Poisson rates.",
    REFITTED: "The rows are independent, and too few for a score to be as sharp.",
    OVER_BOUNDS: "The rows are independent and not many, and each has its own censoring bound.",
    CONVOLVED: "The rows are independent, and the null is about one number.",
    GIVEN_TOTALS: "The counts have group effects, and the null is about a contrast within groups.",
    BETWEEN_GROUPS: "The counts have an intercept for each group, and the null compares groups.",
    BY_STUDY: "Each study has two arms of counts, and the null is about their difference.",
    ONE_ARM: "The null is about the baseline of a study, one of whose arms has no effect.",
}
#: The ways that have all of the error rate. Any other shares it with the e-value.
WHOLE_ERROR_RATE = CLOSED_FORM, F_TEST, QUADRATIC_FORM, ACROSS_BLOCKS, CONDITIONAL, ONE_ARM
#: The ways whose own estimate is reported. The likelihood's may lie outside a conditional interval.
OWN_ESTIMATES = CLOSED_FORM, ACROSS_BLOCKS, GIVEN_TOTALS, ONE_ARM
#: The ways that count the draws in a tail, and the p-value below which they are too few to tell.
COUNTED, SMALLEST_SIMULATED = (REFITTED, OVER_BOUNDS, BETWEEN_GROUPS, RUN_FORWARD), 0.005
#: The ways that can test a group scale.
OF_SCALES = QUADRATIC_FORM, BY_STUDY
#: The ways for models whose baselines no other rows can teach, so that a split has no power.
UNSPLIT = BY_STUDY, ONE_ARM
#: Rows for each parameter of a law that has a shape. With fewer than the first, the score moves too
#: much with the nuisance parameters. With more than the second, it is nearly as sharp as a refit.
FEW_ROWS_EACH, MANY_ROWS_EACH = 10, 150
#: Likewise for Poisson counts, with at least so many coefficients. With fewer rows than that range,
#: the ratio takes too few values for its tail to be searched by simulation.
MANY_RATES, POISSON_ROWS_EACH = 4, (8, 30)
MAX_REFITTED = 12_000  # rows times parameters, beyond which the simulations take too long
MAX_REFITTED_PARAMETERS = 12  # with more, a few draws cannot find the least favourable ones
#: Rows beyond which a convolution takes too long: with a shape, and for counts that are not binary.
MAX_WITH_SHAPES, MAX_COUNTS = 20_000, 50_000
#: The series to simulate: the fewest, the most, and the fewest for each entry that shares α.
FEWEST_SERIES, MOST_SERIES, SERIES_EACH = 1500, 4000, 500
#: Series times rows times lags: the work that is aimed for, and beyond which it takes too long.
SERIES_WORK, MAX_SERIES_WORK = 400_000, 4_000_000
MAX_LAGS = 4  # whose supremum is searched without gradients
#: The sets of studies to simulate, likewise; and sets times studies: the aim, and the most.
FEWEST_SETS, MOST_SETS, SETS_EACH = 4000, 20_000, 1500
STUDY_WORK, MAX_STUDY_WORK = 160_000, 1_000_000
#: The share of an entry's information within groups, below which the e-value is as sharp.
LEAST_WITHIN = 0.4
MAX_GROUPED = 200_000  # rows times coefficients, beyond which conditioning takes too long
#: To simulate the groups: the most distinct rows times parameters, and the fewest spare groups.
MAX_SIMULATED_CELLS, FEWEST_DEGREES = 20_000, 4

N_SPLITS = 32
N_SPLITS_BESIDE = 12  # where the split test is only half of the e-value
MIN_UNITS = 32  # with fewer, the first batches teach so little that the split test does better
MIN_UNITS_EACH = 2  # for each parameter; with fewer, no step can be kept orthogonal to them
#: With this many in a linear null, as with an amplitude for each subject, a fitted numerator may
#: have no power against a nonlinear mean.
MANY_COEFFICIENTS = 4


@dataclass(frozen=True, kw_only=True)
class Structure:
    """What the model, the null, the covariates and the sizes say.

    Attributes
    ----------
    is_split_requested : bool
        Whether the user's arguments ask for the split test.
    tail : str or None
        The way to the exact p-value, if one decides, so that the e-value is only reported.
    has_closed_form : bool
        Whether the null is a Normal linear model, and the alternative adds columns to it.
    is_identified : bool
        False if the null restricts one coefficient, whose column is a combination of the others.
    n_coefficients : int or None
        Those of a null that is a Normal linear model.
    has_tangent : bool
        Whether the alternative's mean leaves such a null along a curve.
    is_smooth : bool
        Whether the null is part of the model, and a numerator can follow the null's point.
    n_params, n_nuisance : int
        The parameters of the model, and those that the null leaves free.
    n_units, n_groups, largest_stratum : int
        The units, the groups of them that stay together, and the most groups in one stratum.
    is_stream : bool
        Whether the rows are looked at as they arrive. The split test is then the running ratio.
    burn_in : int or None
        The rows of a stream that only train, if the user has set those.
    """

    is_split_requested: bool = False
    tail: str | None = None
    has_closed_form: bool = False
    is_identified: bool = True
    n_coefficients: int | None = None
    has_tangent: bool = False
    is_smooth: bool = False
    n_params: int = 0
    n_nuisance: int = 0
    n_units: int = 0
    n_groups: int = 0
    largest_stratum: int = 0
    is_stream: bool = False
    burn_in: int | None = None


@dataclass(frozen=True)
class Plan:
    """A weighted mean of e-values, which is an e-value.

    Attributes
    ----------
    weights : dict
        From each method to its weight. They sum to 1.
    reason : str
        Why these were chosen.
    n_splits : int
        Those of the split test, unless the user gives others.
    """

    weights: Mapping[str, float]
    reason: str
    n_splits: int = N_SPLITS

    @property
    def method(self) -> str:
        """The e-value, in words."""
        names = " and ".join(self.weights)
        return names if len(self.weights) == 1 else f"the mean of {names}"


def choose(structure: Structure) -> Plan:
    """Choose the e-value that is expected to have the most power."""
    if structure.is_split_requested:
        return Plan({SPLIT: 1.0}, "The arguments ask for the split test.")
    if structure.has_closed_form:
        return Plan({INVARIANT: 1.0}, "The null and the alternative are Normal linear models.")
    if not structure.is_identified:
        return Plan({NO_TEST: 1.0}, "The coefficient's column is a combination of the others.")
    if structure.tail and structure.n_groups < 2:
        return Plan({NO_TEST: 1.0}, "One unit cannot be split.")
    if structure.tail in UNSPLIT:
        return Plan({NO_TEST: 1.0}, "A study's baseline cannot be learnt from the others.")
    obstacle = _obstacle_to_moving(structure)
    is_linear = structure.n_coefficients is not None
    if obstacle and is_linear and not structure.has_tangent:
        return Plan({INVARIANT_SPLITS: 1.0}, obstacle)
    if obstacle:
        plan = Plan({SPLIT: 1.0}, obstacle)
    elif structure.is_stream or structure.n_groups >= MIN_UNITS:
        plan = Plan({MOVING: 1.0}, "The null restricts a smooth model, with rows enough.")
    else:
        reason = "The groups are few, so the split test is better for effects between them."
        plan = Plan({MOVING: 0.5, SPLIT: 0.5}, reason, N_SPLITS_BESIDE)
    has_many_coefficients = (structure.n_coefficients or 0) >= MANY_COEFFICIENTS
    if not (structure.has_tangent and (obstacle or has_many_coefficients)):
        return plan
    weights = {method: weight / 2 for method, weight in plan.weights.items()}
    reason = f"{plan.reason} The null is a Normal linear model, and the mean is not linear."
    return Plan(weights | {TANGENT: 0.5}, reason, plan.n_splits)


def _obstacle_to_moving(structure: Structure) -> str:
    """Say why numerators that move with the null do not suit; empty if they do."""
    if not structure.is_smooth:
        return "The null is not a smooth restriction of the model."
    if structure.is_stream:
        if structure.n_nuisance <= 0:
            return "There is no nuisance parameter, so the running ratio loses nothing."
        if structure.burn_in is not None and structure.burn_in < structure.n_params:
            return "The burn-in is too short to fit the model."
    elif structure.n_units < max(MIN_UNITS, MIN_UNITS_EACH * structure.n_params):
        return "The rows are too few to be fitted in batches."
    elif structure.largest_stratum < MIN_GROUPS:
        return "The groups are too few to be fitted in batches."
    return ""


@dataclass(frozen=True)
class KnownLaws:
    """What the model, the covariates and the sizes say of a null's exact tests.

    Attributes
    ----------
    ways : frozenset of str
        Those of `TAILS` that apply.
    n_rows, n_params : int
        The outcomes and the parameters of a regression.
    has_shapes, is_binary, is_poisson : bool
        Whether its law is continuous or has more than a mean; is Bernoulli; and is Poisson.
    """

    ways: frozenset[str]
    n_rows: int = 0
    n_params: int = 1
    has_shapes: bool = False
    is_binary: bool = False
    is_poisson: bool = False


def choose_tail(laws: KnownLaws) -> str | None:
    """Choose the way to an exact p-value; None if the e-value is expected to have more power."""
    ways = set(laws.ways)
    is_small = laws.n_rows * laws.n_params <= MAX_REFITTED
    is_small &= laws.n_params <= MAX_REFITTED_PARAMETERS
    rows_each = laws.n_rows / laws.n_params
    if laws.is_poisson and laws.n_params >= MANY_RATES:
        is_sharper = POISSON_ROWS_EACH[0] <= rows_each <= POISSON_ROWS_EACH[1]
    else:
        is_sharper = laws.has_shapes and 2 < rows_each < MANY_ROWS_EACH
    if not (is_small and is_sharper):
        ways.discard(REFITTED)
    if not (is_small and rows_each > 2):
        ways.discard(OVER_BOUNDS)
    if laws.has_shapes and laws.n_params > 1 and rows_each < FEW_ROWS_EACH:
        ways.discard(CONVOLVED)
    if not laws.is_binary and laws.n_rows > (MAX_WITH_SHAPES if laws.has_shapes else MAX_COUNTS):
        ways.discard(CONVOLVED)
    return next((each for each in TAILS if each in ways), None)


def n_series(n_rows: int, n_lags: int, share: float) -> int | None:
    """Choose how many series to simulate at a share of α; None if they would take too long."""
    count = min(max(SERIES_WORK // (n_rows * n_lags), FEWEST_SERIES), MOST_SERIES)
    count = max(count, round(SERIES_EACH / share))
    return count if n_lags <= MAX_LAGS and count * n_rows * n_lags <= MAX_SERIES_WORK else None


def n_sets_of_studies(n_studies: int, share: float) -> int:
    """Choose how many sets of studies to simulate at a share of α."""
    count = max(min(STUDY_WORK // n_studies, MOST_SETS), FEWEST_SETS, round(SETS_EACH / share))
    return min(count, MAX_STUDY_WORK // n_studies)


def conditions_on_totals(share_within: float, n_rows: int, n_params: int) -> bool:
    """Tell whether to test an entry of a mixed model given its groups' totals."""
    return share_within >= LEAST_WITHIN and n_rows * n_params <= MAX_GROUPED


def simulates_groups(degrees: int, n_cells: int, n_params: int) -> bool:
    """Tell whether to simulate counts that have some degrees of freedom between their groups."""
    is_small = n_cells * n_params <= MAX_SIMULATED_CELLS and n_params <= MAX_REFITTED_PARAMETERS
    return is_small and degrees >= FEWEST_DEGREES


def wants_split(method: Any, estimator: Any, splits: Any = None) -> bool:
    """Read the `method` argument. An estimator, or any `splits`, asks for the split test."""
    arguments.choice("method", method, dict.fromkeys(("auto", "e_value", "split")))
    is_usual_estimator = isinstance(estimator, str) and estimator == "auto"
    return method == "split" or not is_usual_estimator or splits is not None
