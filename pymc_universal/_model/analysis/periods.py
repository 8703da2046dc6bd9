"""Unknown periods. The likelihood has a peak for each cycle that the rows can gain or lose.

No number of random starts can be trusted to find the highest. The parameter's range is divided
into subregions of half a cycle, and each is climbed.
"""

from dataclasses import dataclass

import numpy as np

from pymc_universal._likelihood.functions import BoundFunction
from pymc_universal._likelihood.parameters import Parameters
from pymc_universal._likelihood.region import MAX_SUBREGIONS
from pymc_universal._model.analysis import tolerances
from pymc_universal._model.analysis.transform import ParameterTransform
from pymc_universal._model.graphs import graph
from pymc_universal._model.graphs.dists import is_normalised
from pymc_universal._model.graphs.functions import CompiledFunction

#: Where the phases are measured: for a log or a logit, and for any other coordinate.
LOG_GRID = np.linspace(-30, 30, 601)
PLAIN_GRID = np.sinh(np.linspace(-45, 45, 601)) * 1e-9


@dataclass(frozen=True)
class Scan:
    """The edges of one coordinate's subregions, and whether higher frequencies lie beyond them."""

    edges: np.ndarray
    open_ended: bool


def phases(transform: ParameterTransform) -> CompiledFunction | None:
    """Compile the arguments of the sines and cosines that differ by row, if there are any."""
    model_graph = transform.model_graph
    graphs = [s.dist if is_normalised(s.dist) else s.log_density() for s in model_graph.observed]
    moving = graph.dependents(graphs, [free_rv.value for free_rv in model_graph.free_rvs])
    on_outcomes = graph.dependents(graphs, model_graph.outcomes)
    found = [
        var.owner.inputs[0].ravel()
        for var in graph.sources(graphs)
        if graph.op_name(var) in ("Sin", "Cos", "Tan")
        and var in moving
        and var not in on_outcomes
        and not all(var.broadcastable)
    ]
    return transform.function(found) if found else None


@np.errstate(all="ignore")
def scans(function: BoundFunction, parameters: Parameters) -> dict[int, Scan]:
    """Find the coordinates of `z` that set a frequency, and divide each into subregions."""
    staged = function.stage(parameters.nothing_fixed())
    origin = parameters.box.clip(parameters.base + 0.1)

    def at(j: int, value: float) -> list[np.ndarray]:
        return list(staged(np.where(np.arange(len(origin)) == j, value, origin)))

    found = {}
    for j in np.flatnonzero(parameters.box.free).tolist():
        changes = [b - a for a, b in zip(at(j, origin[j]), at(j, origin[j] + 0.01), strict=True)]
        widest = max(changes, key=np.ptp)
        # A phase moves every row alike, and a group's phase moves its own rows alike.
        n_rates = len(np.unique(np.round(widest / np.abs(widest).max(), 7)))
        if j in parameters.discontinuities or n_rates < tolerances.MIN_RATES:
            continue
        grid = origin[j] + (LOG_GRID if parameters.is_log_scale[j] else PLAIN_GRID)
        grid = np.clip(grid, parameters.box.lower[j], parameters.box.upper[j])
        spread = np.zeros(len(grid))
        before = at(j, grid[0])
        for i in range(1, len(grid)):
            now = at(j, grid[i])
            spread[i] = max(np.ptp(b - a) for a, b in zip(before, now, strict=True))
            before = now
        found[j] = _divided(grid, np.nan_to_num(spread, nan=0, posinf=1e12), widest)
    return {j: scan for j, scan in found.items() if len(scan.edges)}


def _divided(grid: np.ndarray, spread: np.ndarray, rates: np.ndarray) -> Scan:
    """Cut a grid into subregions, given how far the phases spread over each of its steps.

    `grid` and `spread` have shape (n_points,). `rates`, of shape (n_rows,), is how fast each row's
    phase moves.
    """
    middle = len(grid) // 2
    total = np.r_[-np.cumsum(spread[middle:0:-1])[::-1], 0, np.cumsum(spread[middle + 1 :])]
    low = total[0]
    high = total[-1]
    open_ended = False
    times = np.unique(np.round((rates - rates.min()) / np.ptp(rates), 9))
    places = times / np.diff(times).min()
    is_on_grid = np.abs(places - np.round(places)).max() < tolerances.GRID_ERROR
    regular = is_on_grid and places[-1] < tolerances.MAX_GRID
    # On a regular grid, frequencies repeat after one cycle a step, so one such range covers all.
    reach = 2 * np.pi * (places[-1] if regular else len(times))
    if high - low > (reach if regular else MAX_SUBREGIONS * tolerances.HALF_CYCLE):
        open_ended = not regular
        if min(-low, high) > reach:
            low = -reach / 2
            high = reach / 2
        elif -low < high:
            high = min(max(low + reach, reach / 2), high)
        else:
            low = max(min(high - reach, -reach / 2), low)
    count = min(int((high - low) / tolerances.HALF_CYCLE), MAX_SUBREGIONS)
    edges = np.interp(np.linspace(low, high, count + 1)[1:-1], total, grid)
    return Scan(np.unique(edges), open_ended)
