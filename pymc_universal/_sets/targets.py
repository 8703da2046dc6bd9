"""What a confidence set is for: whole variables, or single entries such as `beta[age]`."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from pymc_universal._core.schema import Dims
from pymc_universal._core.text import shown
from pymc_universal._fit.denominator.supremum import Supremum
from pymc_universal._likelihood import entries
from pymc_universal._likelihood.bounds import Bounds, Layout, variable_names
from pymc_universal._likelihood.quantity import Quantity
from pymc_universal._model.compile.model import CompiledModel
from pymc_universal._model.graphs.dists import dist_name
from pymc_universal._model.prepare import hypothesis, preparation, rewriting
from pymc_universal._model.prepare.hypothesis import Null
from pymc_universal._model.prepare.user_data import dims_of
from pymc_universal._sets.profile import Entry
from pymc_universal._sets.tolerances import GAIN_PAST_BOUND

MAX_ENTRIES = 200


@dataclass(frozen=True)
class Target:
    """A variable, or with `position` one entry of it."""

    layout: Layout
    position: int | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of its values."""
        return self.layout.shape if self.position is None else ()

    def dims(self, whole: Null) -> Dims:
        """Return its dims and coords, if the model gives it any."""
        name = self.layout.name
        return dims_of(whole.model, {name: np.empty(self.shape)}).get(name, ())

    @property
    def positions(self) -> Sequence[int]:
        """The places of its entries in the variable, in row-major order."""
        return range(math.prod(self.shape)) if self.position is None else [self.position]

    def entries(self, whole: Null, full_fit: Supremum | None) -> list[Entry]:
        """Return its entries, each with its range. A fit to all the data may have widened that."""
        parameters, name = whole.likelihood.parameters, self.layout.name
        lower, upper = parameters.lower.copy(), parameters.upper.copy()
        for variable in parameters.variables.values():
            if variable.kind == "circular":
                lower[variable.natural], upper[variable.natural] = -math.pi, math.pi
        if (
            full_fit
            and full_fit.lifted
            and full_fit.log_likelihood > full_fit.peaks[0].value + GAIN_PAST_BOUND
        ):
            for bound in full_fit.passed:
                beyond = full_fit.lifted.fixed[bound.place]
                # A sign, a share and a correlation end where they do by their meaning.
                if bound.value in (-1, 0, 1):
                    continue
                if bound.side > 0:
                    upper[bound.place] = math.inf
                else:
                    lower[bound.place] = 0.0 if beyond > 0 and bound.value > 0 else -math.inf
        lower, upper = whole.model.value_range(name, parameters, (lower, upper))
        return [Entry(name, self.layout.shape, i, lower[i], upper[i]) for i in self.positions]

    @property
    def labels(self) -> tuple[str, ...]:
        """Their labels, which repeat if the model's coordinates do."""
        every = self.layout.entries()
        return tuple(every[i] for i in self.positions)

    def bounds(self, given: Any) -> Bounds:
        """Read values for it, as bounds on the whole variable."""
        if self.position is None:
            return self.layout.bounds(given)
        (label,) = self.labels
        lower, upper = np.full(self.layout.shape, -np.inf), np.full(self.layout.shape, np.inf)
        entry = Layout(label, (), (), ())
        lower.flat[self.position], upper.flat[self.position] = entry.bounds(given)
        return lower, upper


def read_names(var_names: Any) -> list[str]:
    """Read one name or several."""
    single = isinstance(var_names, str) or hasattr(var_names, "owner")
    if not single and not isinstance(var_names, Iterable):
        raise TypeError(f"`var_names` must be a name or a list of names, not {shown(var_names)}.")
    names = list(dict.fromkeys(variable_names([var_names] if single else var_names)))
    if not names:
        raise ValueError("`var_names` is empty. Name at least one variable.")
    return names


def every_name(model: Any, options: preparation.Options) -> list[str]:
    """Name the likelihood's parameters, other than group effects and each row's latent value."""
    prepared = preparation.PreparedModel(model, options)
    variables = prepared.likelihood(prepared.alternative).parameters.variables.values()
    names = [each.name for each in variables if each.in_likelihood and not each.hidden]
    latent = prepared.latent_constants()
    # A prior that is a model of its own, such as R2D2, puts its name before those of its parts.
    is_part = {name: name.partition("::")[0] in set(names) - {name} for name in names}
    names = [name for name in names if name not in latent and not is_part[name]] or names
    return [each for name in names for each in _as_reported(name, prepared.alternative)]


def _as_reported(name: str, model: CompiledModel) -> list[str]:
    """Put the scales and the correlations in place of a packed Cholesky factor."""
    scales, correlations = f"{name}_stds", f"{name}_corr"
    is_packed = dist_name(model.model_graph.free_rv(name).prior) == "LKJCholeskyCov"
    if not (is_packed and {scales, correlations} <= set(model.testable)):
        return [name]
    layout = model.layout(correlations)
    labels = np.reshape(layout.entries(), layout.shape)
    return [scales, *labels[..., *np.triu_indices(layout.shape[-1], 1)].ravel().tolist()]


def read(
    names: Sequence[str], model: Any, options: preparation.Options
) -> tuple[preparation.PreparedModel, Null, dict[str, Target]]:
    """Read a model, and look the names up in it."""
    as_written = rewriting.read_model(model, options.potentials)
    places: dict[str, tuple[str, int | None]] = {name: (name, None) for name in names}
    for name in set(names) - set(as_written.names):
        compiled = as_written.compiled()
        if entry := entries.find(name, compiled.testable, compiled.layout):
            layout, index = entry
            places[name] = layout.name, int(np.ravel_multi_index(index, layout.shape))
    owners = [owner for owner, _ in places.values()]
    found, _, whole = preparation.read(None, model, options, list(dict.fromkeys(owners)))
    layouts = hypothesis.layouts(whole.model, whole.likelihood, owners)
    targets = {name: Target(layouts[owner], position) for name, (owner, position) in places.items()}
    if (count := sum(math.prod(each.shape) for each in targets.values())) > MAX_ENTRIES:
        raise ValueError(
            f"These variables have {count:,} entries, past the limit of {MAX_ENTRIES}. Name the "
            'entries that you need, as in "beta[0]".'
        )
    return found, whole, targets


def with_entries(targets: Mapping[str, Target]) -> dict[str, Target]:
    """Add each single entry of some targets, under its printed name."""
    single = {
        label: Target(each.layout, position)
        for each in targets.values()
        for label, position in zip(each.labels, each.positions, strict=True)
    }
    return single | dict(targets)


def functions(whole: Null, targets: Mapping[str, Target]) -> dict[str, Quantity]:
    """Compile the variables whose entries cannot simply be fixed."""
    parameters = whole.likelihood.parameters
    variables = parameters.variables.values()
    fixed = {each.name for each in variables if each.kind in ("elementwise", "simplex", "circular")}
    names = {each.layout.name for each in targets.values()} - fixed
    return {n: whole.model.with_divisors(n, parameters, parameters.support) for n in sorted(names)}
