"""A comparison of totals, in the form in which its rows can be divided."""

from dataclasses import replace

from pymc_universal._likelihood import trials
from pymc_universal._model.compile.row_terms import can_be_opened
from pymc_universal._model.data_checks import exposures
from pymc_universal._model.prepare.comparison import Comparison


def may_be_survival(comparison: Comparison) -> bool:
    """Tell whether some Poisson counts must not be dealt, since they may be survival times.

    Validity: an exposure that ends at the event would tell the packets in D1 of an event in D0.
    """
    return bool(exposures.candidates(comparison.null.model.model_graph, comparison.null.likelihood))


def divisible(comparison: Comparison) -> Comparison | None:
    """Give every row its trials or its exposure as a column. None unless all the data are totals.

    A model that lacks the column is compiled again, so that no other call pays for it.
    """
    null = comparison.null
    sides = (comparison.model, comparison.model.alternative), (comparison.null_model, null.model)
    both = [comparison.alternative, null.likelihood]
    for side, (prepared, compiled) in enumerate(sides):
        model_graph = compiled.model_graph
        plain = both[side]
        lacking = [
            obs
            for obs, outcome in zip(model_graph.observed, plain.outcomes, strict=True)
            if outcome.trials is None
        ]
        if not lacking:
            continue
        are_totals = all(can_be_opened(obs, model_graph) for obs in lacking)
        if not are_totals or model_graph.reads_outcomes or plain.ordered:
            return None
        opened = prepared.likelihood(compiled, opened=True)
        both[side] = replace(
            opened, first_units=plain.first_units, order=plain.order, strata=plain.strata
        )
    if not trials.are_alike(both):
        return None
    return replace(comparison, alternative=both[0], null=replace(null, likelihood=both[1]))
