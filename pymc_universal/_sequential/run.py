"""From a user's arguments to a process, new or resumed."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from pymc_universal._core import arguments
from pymc_universal._core.errors import UnsupportedModelError
from pymc_universal._core.parallel import tracked
from pymc_universal._core.seeds import seeded_rng
from pymc_universal._core.text import listed
from pymc_universal._fit.denominator.supremum import is_proved
from pymc_universal._fit.estimators import estimate
from pymc_universal._fit.estimators.posterior import warn_of_poor_mixing
from pymc_universal._likelihood import trials
from pymc_universal._likelihood.region import Region, restrict
from pymc_universal._model import full_fits
from pymc_universal._model.comparison import Comparison
from pymc_universal._model.data_checks import screening
from pymc_universal._model.hypothesis import Null
from pymc_universal._model.preparation import PreparedModel
from pymc_universal._sequential.looks import Schedule, unpaired
from pymc_universal._sequential.process import Look, Process, Progress
from pymc_universal._sequential.results import Checkpoint


@dataclass(frozen=True)
class Run:
    """A process, and the checkpoint from which it is to go on."""

    process: Process
    checkpoint: Checkpoint

    @classmethod
    def of(
        cls,
        prepared: PreparedModel,
        other: PreparedModel,
        null: Null,
        question: Mapping[str, str],
        smoothing: Any,
        batch_size: int | None,
        burn_in: int | None,
        random_seed: arguments.Seed,
        earlier: Checkpoint | None,
    ) -> "Run":
        """Read the arguments. On resuming, those left out are taken from `earlier`."""
        batch_size = None if batch_size is None else arguments.count("batch_size", batch_size)
        burn_in = None if burn_in is None else arguments.count("burn_in", burn_in, minimum=0)
        if earlier is not None:
            batch_size = batch_size or earlier.batch_size
            burn_in = earlier.burn_in if burn_in is None else burn_in
            # Fresh noise for old rows would change the history.
            random_seed = earlier.random_seed
        seed, estimator = arguments.seed(random_seed), prepared.options.estimator
        comparison = Comparison.of(prepared, other, null).bounded(smoothing, full_fits.screen, seed)
        alternative, smoother = comparison.alternative, comparison.smoother
        size = restrict(alternative.parameters, {}, {}).dimension
        _check_order(prepared, comparison, size)
        fitter, own = prepared.estimator(alternative), comparison.null.likelihood
        if earlier is not None and len(set(earlier.position.seen)) > 1:
            alternative, own = unpaired(alternative, own)
        process = Process(
            alternative, own, fitter, smoother, Schedule(alternative, batch_size), seed
        )
        parameters = alternative.parameters
        name = estimate.describe(estimator)
        if isinstance(estimator, Mapping):
            held = fitter(alternative.on(), np.zeros(0), seeded_rng(seed))
            assert isinstance(held, estimate.Estimate)
            name += f": {held.fixed.tolist()}"
        settings = {
            **question,
            "model": listed(
                [
                    *prepared.alternative.dist_names,
                    *(f"{v.name}{list(v.shape) or ''}" for v in parameters.variables.values()),
                ],
                10_000,
            ),
            "null space": listed(null.space, 10_000),
            "estimator": name,
            "smoothing": repr(smoother and smoother.smoothing),
            "batch_size": repr(batch_size),
            "burn_in": repr(burn_in),
        }
        if earlier is not None:
            _check_same(process, settings, earlier)
            if earlier.position.seen != earlier.position.start:
                return cls(process, earlier)
        if burn_in is None:
            rows = (
                0
                if isinstance(estimator, Mapping)
                else 2 + 3 * size + alternative.extra_training_rows
            )
            rows = max(rows, 50) if smoother and not smoother.smoothing.bandwidth else rows
        elif (rows := burn_in) < 10 and smoother and not smoother.smoothing.bandwidth:
            raise ValueError(
                "The bandwidth is chosen from the burn-in, so `burn_in` must be at least 10."
            )
        used = smoother.smoothing if smoother else None
        begun = Checkpoint(
            process.begin(rows),
            batch_size,
            burn_in,
            seed,
            settings,
            "",
            np.zeros(0),
            used,
            prepared.report(other, is_proved(own, null.region)),
        )
        return cls(process, begun)

    def looks(self, progressbar: bool) -> Iterator[Look]:
        """Go through the new rows."""
        looks = self.process.looks(
            self.checkpoint.position, patient=self.checkpoint.burn_in is None
        )
        total, drawn = sum(self.process.schedule.lengths), {}
        for look in tracked(looks, lambda look: look.time, total, progressbar, "Observations"):
            if particles := look.position.particles:
                drawn[particles.r_hat, particles.ess] = particles
            yield look
        warn_of_poor_mixing(list(drawn.values()), "refreshes")

    def is_wald(self, region: Region) -> bool:
        """Tell whether, with a fixed estimate, every row can be a look at no extra cost."""
        process = self.process
        both = (process.alternative, process.null)
        simple = all(each.is_product and each.hard_constraints is None for each in both)
        point = not region.box.free.any() and region.constraints is None
        return simple and point and not process.smoother and not self.checkpoint.batch_size

    def stopped_at(self, position: Progress) -> Checkpoint:
        """Record where the process has got to."""
        process = self.process
        digest, signature = (
            process.digest(position.seen),
            process.signature(position, position.seen),
        )
        return replace(self.checkpoint, position=position, digest=digest, signature=signature)


def _check_order(prepared: PreparedModel, comparison: Comparison, size: int) -> None:
    likelihood = comparison.alternative
    lengths = {outcome.length for outcome in likelihood.outcomes}
    screening.check_arrival_order(likelihood)
    if len(lengths) > 1 and any(
        seen.dist is None for seen in prepared.rewritten.model_graph.observed
    ):
        raise UnsupportedModelError(
            "Some rows are in a Potential and some are not, so there is no order in which the data "
            "arrived. Put them in one variable in time order, with `pm.Censored` for censoring."
        )
    if trials.are_aggregated([likelihood], size) and 1 < sum(map(len, likelihood.outcomes)) <= size:
        raise UnsupportedModelError(
            "The data are totals, with no order in which the trials arrived. Give a row for each "
            "trial or each day, or test the totals once with `split_lrt`."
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


def _check_same(process: Process, settings: Mapping[str, str], earlier: Checkpoint) -> None:
    for key, value in settings.items():
        if (old := earlier.settings.get(key)) != value:
            raise ValueError(
                f"Cannot resume: the {key} was {old} and is now {value}. Start a new process."
            )
    seen, outcomes = earlier.position.seen, process.alternative.outcomes
    for outcome, count in zip(outcomes, seen, strict=True):
        if outcome.length < count:
            raise ValueError(
                f"Cannot resume: `{outcome.name}` had {count:,} rows and now has "
                f"{outcome.length:,}. "
                "Set the old rows on the model, followed by the new ones."
            )
    if process.digest(seen) != earlier.digest:
        raise ValueError(
            "Cannot resume: the rows that were already seen have changed, in their outcomes or "
            "their covariates. Covariates that are standardised must keep their old "
            "centre and scale."
        )
    if not np.allclose(process.signature(earlier.position, seen), earlier.signature, rtol=1e-7):
        raise ValueError(
            "Cannot resume: this is another model, whose likelihood of the old rows differs."
        )
