"""From a user's arguments to a process, new or resumed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from pymc_universal._core import arguments
from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._core.parallel import tracked
from pymc_universal._fit.denominator.supremum import is_proved
from pymc_universal._fit.estimators.densities import Density
from pymc_universal._fit.estimators.posterior import warn_of_poor_mixing
from pymc_universal._likelihood import trials
from pymc_universal._likelihood.region import Region, restrict
from pymc_universal._model.compile.model import CompiledModel
from pymc_universal._model.data_checks import row_order
from pymc_universal._model.prepare import full_fits, totals
from pymc_universal._model.prepare.comparison import Comparison
from pymc_universal._model.prepare.preparation import PreparedModel
from pymc_universal._sequential import linear, resuming
from pymc_universal._sequential.checkpoint import Checkpoint
from pymc_universal._sequential.follow_up import FollowUp, InCalendarTime
from pymc_universal._sequential.linear import LinearProcess, LinearStream
from pymc_universal._sequential.looks import Schedule, unpaired
from pymc_universal._sequential.moving import MovingProcess, Stepper
from pymc_universal._sequential.process import Look, Process, Progress
from pymc_universal._sequential.totals import BurnIn, looks_at
from pymc_universal._universal.moving import is_smooth
from pymc_universal._universal.plan import INVARIANT, MOVING, SPLIT, Structure, choose

#: The methods, as the settings name them and in words.
METHODS = {None: "running likelihood ratio", "moving": MOVING, "invariant": INVARIANT}
SETTINGS = {SPLIT: None, MOVING: "moving", INVARIANT: "invariant"}
BURN_IN, BURN_IN_A_PARAMETER = 2, 3  # the default, in rows
#: The default and the least, where a bandwidth is chosen from it.
BANDWIDTH_ROWS, MIN_BANDWIDTH_ROWS = 50, 10


@dataclass(frozen=True)
class Run:
    """A process, with the models of its alternative and its null, and where it is to go on.

    Attributes
    ----------
    of_totals : Process or None
        The same with rows that can be divided, if the burn-in is to be tested.
    """

    process: Process
    models: list[CompiledModel]
    checkpoint: Checkpoint
    of_totals: Process | None

    @classmethod
    def of(
        cls,
        plain: Comparison,
        question: Mapping[str, Any],
        smoothing: Any,
        batch_size: int | None,
        burn_in: int | None,
        random_seed: arguments.Seed,
        earlier: Checkpoint | None,
        known: Structure,
    ) -> "Run":
        """Read the arguments. On resuming, those left out are taken from `earlier`.

        `known` is what the question alone says, which the stream's own structure completes.
        """
        prepared = plain.model
        other = plain.null_model
        null = plain.null
        batch_size = None if batch_size is None else arguments.count("batch_size", batch_size)
        burn_in = None if burn_in is None else arguments.count("burn_in", burn_in, minimum=0)
        if earlier is not None:
            batch_size = batch_size or earlier.batch_size
            burn_in = earlier.burn_in if burn_in is None else burn_in
            # Fresh noise for old rows would change the history.
            random_seed = earlier.random_seed
        seed = arguments.seed(random_seed)
        estimator = prepared.options.estimator
        comparison = plain.bounded(smoothing, full_fits.screen, seed)
        alternative = comparison.alternative
        smoother = comparison.smoother
        size = restrict(alternative.parameters, {}, {}).dimension
        follow_up = alternative.follow_up if isinstance(alternative, InCalendarTime) else None
        # A run that began with a burn-in that only trained goes on so.
        has_own_burn_in = burn_in is not None or (earlier is not None and earlier.totals is None)
        has_own_burn_in |= earlier is None and totals.may_be_survival(comparison)
        opened = None
        if not has_own_burn_in and isinstance(estimator, str) and estimator in ("auto", "map"):
            opened = totals.divisible(comparison)
        _check_order(prepared, comparison, size, opened is not None)
        fitter = prepared.estimator(alternative)
        own = comparison.null.likelihood
        if earlier is not None and len(set(earlier.progress.seen)) > 1:
            alternative, own = unpaired(alternative, own)
        process = Process(
            alternative, own, fitter, smoother, Schedule(alternative, batch_size), seed
        )
        models = [prepared.alternative, null.model]
        if earlier is not None:
            method = _resumed_method(earlier.settings.get("method"), known)
        else:
            structure = replace(
                known,
                has_closed_form=known.has_closed_form and not smoother,
                is_smooth=known.is_smooth and is_smooth(comparison),
                n_params=size,
                is_stream=True,
                burn_in=burn_in,
            )
            method = SETTINGS[choose(structure).method]
        settings = {
            **question,
            **resuming.settings_of(process, null, estimator),
            "batch_size": batch_size,
            "burn_in": burn_in,
            "method": method,
        }
        progress = None
        if earlier is not None:
            progress = resuming.resume(earlier, process, models, null, settings)
        if progress is None or progress.seen == progress.start:
            if method == "invariant":
                progress = process.begin(max(burn_in or 0, linear.first_look(size) - 1))
            else:
                progress = process.begin(_burn_in(process, burn_in, estimator, size))
        report = prepared.report(other, method == "invariant" or is_proved(own, null.region))
        if method == "moving" or (earlier is not None and earlier.report.maximum == "searched"):
            report = replace(report, maximum="searched")
        of_totals = None
        tested_burn_in = earlier.totals if earlier else None
        if opened is not None:
            of_totals = replace(
                process, alternative=opened.alternative, null=opened.null.likelihood
            )
            tested_burn_in = tested_burn_in or BurnIn((0,) * len(alternative.outcomes))
        checkpoint = Checkpoint(
            progress=progress,
            batch_size=batch_size,
            burn_in=burn_in,
            random_seed=seed,
            settings=settings,
            statement=null.statement,
            smoothing=smoother.smoothing if smoother else None,
            report=report,
            steps=earlier.steps if earlier else None,
            follow_up=follow_up,
            totals=tested_burn_in,
        )
        return cls(process, models, checkpoint, of_totals)

    @property
    def method(self) -> str | None:
        """Which e-value this run has: "invariant", "moving", or None for the running ratio."""
        return self.checkpoint.settings["method"]

    def looks(self, progress: Progress, progressbar: bool) -> Iterator[Look]:
        """Go through the rows that come after `progress`."""
        looks = self.process.looks(progress, patient=self.checkpoint.burn_in is None)
        total = sum(self.process.schedule.lengths)
        drawn = {}
        for look in tracked(looks, lambda look: look.time, total, progressbar, "Observations"):
            particles = look.progress.particles
            if particles:
                drawn[particles.r_hat, particles.ess] = particles
            yield look
        warn_of_poor_mixing(list(drawn.values()), "refreshes")

    def looks_at_totals(self) -> list[Look]:
        """Go through the new rows of the burn-in, if they are totals."""
        if self.of_totals is None or self.checkpoint.totals is None:
            return []
        return list(
            looks_at(self.of_totals, self.checkpoint.totals, self.checkpoint.progress.start)
        )

    def past(self, look: Look, log_e_value: float = 0.0) -> "Run":
        """Record the last of those looks."""
        tested = BurnIn(look.progress.seen, look.log_numerator, log_e_value)
        return replace(self, checkpoint=replace(self.checkpoint, totals=tested))

    def is_wald(self, region: Region) -> bool:
        """Tell whether, with a fixed estimate, every row can be a look at no extra cost."""
        process = self.process
        both = (process.alternative, process.null)
        simple = all(each.is_product and each.hard_constraints is None for each in both)
        point = not region.box.free.any() and region.constraints is None
        return simple and point and not process.smoother and not self.checkpoint.batch_size

    def moving_terms(self, stepper: Stepper) -> MovingProcess | None:
        """Return the numerators that move with the null, if this run has them."""
        if self.method != "moving":
            return None
        return MovingProcess(self.process, self.models[0].prior(), stepper, self.checkpoint.steps)

    def closed_form(self, streams: Sequence[LinearStream]) -> LinearProcess:
        """Return the process of a Normal linear model."""
        size = restrict(self.process.alternative.parameters, {}, {}).dimension
        return LinearProcess(streams, self.process.schedule, size, self.checkpoint.steps)

    def stopped_at(
        self, progress: Progress, terms: MovingProcess | LinearProcess | None
    ) -> Checkpoint:
        """Record where the process has got to."""
        checkpoint = replace(self.checkpoint, steps=terms.state if terms else None)
        return resuming.stop(checkpoint, self.process, self.models, progress)


def in_calendar_time(plain: Comparison, entry_times: Any, earlier: Checkpoint | None) -> Comparison:
    """Read the `entry_times` argument. The models must have been read with signed lifetimes."""
    if earlier is not None and (earlier.follow_up is None) != (entry_times is None):
        began = "without" if earlier.follow_up is None else "with"
        raise ValueError(f"Cannot resume: this run began {began} `entry_times`, and must go on so.")
    if entry_times is None:
        return plain
    estimator = plain.model.options.estimator
    if callable(estimator) or isinstance(estimator, Density):
        raise ValueError(
            "An estimator of your own would see the rows' later follow-up. With `entry_times`, use "
            'a named one, such as "auto".'
        )
    times = plain.alternative.outcomes[0].values
    follow_up = FollowUp.of(entry_times, times, earlier.follow_up if earlier else None)
    if not follow_up.events:
        raise ValueError(
            "There has been no event yet, so there is nothing to test. Look again later."
        )
    alternative, null = (
        InCalendarTime.of(each, follow_up) for each in (plain.alternative, plain.null.likelihood)
    )
    return replace(plain, alternative=alternative, null=replace(plain.null, likelihood=null))


def _resumed_method(began: str | None, known: Structure) -> str | None:
    """Keep the method that a run began with, unless the running ratio is now asked for."""
    if known.is_split_requested:
        return None
    if began == "invariant" and not known.has_closed_form:
        raise ValueError(
            "Cannot resume: this run began as a Normal linear model whose covariates owe nothing "
            "to earlier outcomes, and it no longer is one: a covariate is a lag, or follows the "
            "level of earlier outcomes. Start a new process, whose method will allow for that."
        )
    return began


def _burn_in(process: Process, given: int | None, estimator: Any, n_parameters: int) -> int:
    """Return the number of rows that only train the estimate."""
    smoother = process.smoother
    needs_bandwidth = smoother is not None and not smoother.smoothing.bandwidth
    if given is not None:
        if needs_bandwidth and given < MIN_BANDWIDTH_ROWS:
            raise ValueError(
                "The bandwidth is chosen from the burn-in, so `burn_in` must be at least "
                f"{MIN_BANDWIDTH_ROWS}."
            )
        return given
    rows = 0
    if not isinstance(estimator, Mapping):
        rows = BURN_IN + BURN_IN_A_PARAMETER * n_parameters
        rows += process.alternative.extra_training_rows
    return max(rows, BANDWIDTH_ROWS) if needs_bandwidth else rows


def _check_order(
    prepared: PreparedModel, comparison: Comparison, size: int, is_opened: bool
) -> None:
    likelihood = comparison.alternative
    lengths = {outcome.length for outcome in likelihood.outcomes}
    row_order.check_arrival_order(likelihood, prepared.alternative.model_graph)
    if len(lengths) > 1 and any(
        seen.dist is None for seen in prepared.rewritten.model_graph.observed
    ):
        raise UnsupportedModelError(
            "Some rows are in a Potential and some are not, so there is no order in which the data "
            "arrived. Put them in one variable in time order, with `pm.Censored` for censoring."
        )
    are_totals = trials.are_alike([likelihood]) and trials.are_divisible(likelihood)
    if are_totals and not is_opened and 1 < sum(map(len, likelihood.outcomes)) <= size:
        raise UnsupportedModelError(
            "The data are a few totals, with no order in which the trials arrived. A new run tests "
            "them at once if `burn_in` and `estimator` are left out. Or give a row for each trial."
        )
    estimator = prepared.options.estimator
    if (
        likelihood.support_moves
        and isinstance(estimator, str)
        and estimator in ("map", "posterior_mean")
    ):
        raise ValueError(
            f"The support depends on the parameters, so one row outside the {estimator!r} estimate "
            'would end the process for good. Use `estimator="auto"`.'
        )
