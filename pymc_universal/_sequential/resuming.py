"""Stopping a process, and knowing on resuming that its question, models and old rows are the same.

Only the user's own names, values and data are compared. Sentences, transforms and the layout of
graphs may change between releases of this package or of PyMC, while an experiment is running.
"""

import hashlib
import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from pymc_universal._core.seeds import seeded_rng
from pymc_universal._core.text import shown
from pymc_universal._fit.estimators import estimate
from pymc_universal._fit.estimators.densities import Density
from pymc_universal._likelihood.interface import Likelihood, Subset
from pymc_universal._likelihood.parameters import Parameter, Parameters
from pymc_universal._model.compile.model import CompiledModel
from pymc_universal._model.graphs.dists import dist_name
from pymc_universal._model.prepare.hypothesis import Null
from pymc_universal._model.prepare.user_data import arrays_behind
from pymc_universal._sequential import tolerances
from pymc_universal._sequential.checkpoint import Checkpoint, Draws, Fingerprint
from pymc_universal._sequential.forecasts import Particles
from pymc_universal._sequential.process import Process, Progress

CHANGED_ROWS = (
    "Cannot resume: the rows that were already seen have changed, in their outcomes or their "
    "covariates. Covariates that are standardised must keep their old centre and scale, and new "
    "counts must be new rows."
)
LONGER_FOLLOW_UP = (
    "Cannot resume: the outcomes of rows that were already seen have changed. If censored rows "
    "have been followed for longer, start again with `entry_times`, which allows that."
)
ANOTHER_MODEL = (
    "Cannot resume: this is another model, or its covariates have changed. Its likelihood of the "
    "old rows differs."
)


def checkpoint_of(resume: Any, kind: type) -> Checkpoint | None:
    """Read the `resume` argument."""
    if resume is None:
        return None
    if not isinstance(resume, kind) or getattr(resume, "checkpoint", None) is None:
        raise TypeError(
            "`resume` must be an earlier result of this same function. For one that was saved, "
            "pass `load(path)`."
        )
    return resume.checkpoint  # type: ignore[attr-defined]


def settings_of(process: Process, null: Null, estimator: Any) -> dict[str, Any]:
    """Describe a process in plain values, under keys that are part of the file format."""
    point = None
    if isinstance(estimator, Mapping):
        named = _by_name(process.alternative.parameters, _fixed_point(process))
        point = {name: _floats(v) for name, v in named.items() if not np.isnan(v).any()}
        estimator = "point"
    elif not isinstance(estimator, str):
        estimator = "density" if isinstance(estimator, Density) else "function"
    smoothing = process.smoother.smoothing if process.smoother else None
    return {
        "null": {name: tuple(map(_floats, ends)) for name, ends in null.bounds.items()},
        "estimator": estimator,
        "fixed_point": point,
        "smoothing": None if smoothing is None else (smoothing.bandwidth, smoothing.kernel),
        "observed": tuple(outcome.name for outcome in process.alternative.outcomes),
        "parameters": _supports(process.alternative.parameters),
        "null_parameters": _supports(process.null.parameters),
    }


def _fixed_point(process: Process) -> np.ndarray:
    held = process.estimator(process.alternative.on(), np.zeros(0), seeded_rng(process.seed))
    assert isinstance(held, estimate.Estimate)
    return held.fixed


def _variables(parameters: Parameters) -> dict[str, Parameter]:
    """Key the variables by the user's names, less the note on one that stands in for another."""
    return {
        name.rsplit(" (", 1)[0] if variable.hidden else name: variable
        for name, variable in parameters.variables.items()
    }


def _supports(parameters: Parameters) -> dict[str, Any]:
    found = {}
    for name, variable in _variables(parameters).items():
        lower, upper = (_rounded(ends[variable.natural]) for ends in parameters.support)
        found[name] = {
            "shape": variable.shape,
            "lower": lower,
            "upper": upper,
            "constrained": variable.kind != "elementwise",
            "standardised": variable.hidden,
        }
    return found


def _rounded(values: np.ndarray) -> tuple[float, ...]:
    return tuple(float(f"{each:.{tolerances.SUPPORT_DIGITS}g}") for each in values)


def _floats(values: Any) -> tuple[float, ...]:
    return tuple(np.ravel(values).astype(float).tolist())


def _by_name(parameters: Parameters, natural: np.ndarray) -> dict[str, np.ndarray]:
    """Divide natural values, of shape (..., n_values), among the variables."""
    return {
        name: natural[..., variable.natural].reshape(natural.shape[:-1] + variable.shape)
        for name, variable in _variables(parameters).items()
    }


def _joined(parameters: Parameters, named: Mapping[str, Any], count: int) -> np.ndarray:
    """Undo `_by_name` for `count` points, in whatever order the variables now have."""
    natural = np.empty((count, len(parameters.lower)))
    for name, variable in _variables(parameters).items():
        natural[:, variable.natural] = np.reshape(named[name], (count, -1))
    return natural


def stop(
    checkpoint: Checkpoint, process: Process, models: list[CompiledModel], progress: Progress
) -> Checkpoint:
    """Record where a process has got to. `models` are those of its alternative and its null."""
    fingerprints = []
    for likelihood, model in zip((process.alternative, process.null), models, strict=True):
        data = process.seen(likelihood, progress)
        parameters = likelihood.parameters
        points: list[dict[str, tuple[float, ...]]] = []
        values: list[tuple[float, ...]] = []
        for step in tolerances.PROBE_STEPS:
            natural = parameters.natural(_probe_point(parameters, step), parameters.nothing_fixed())
            points.append({k: _floats(v) for k, v in _by_name(parameters, natural).items()})
            values.append(_probe(data, natural))
            if sum(math.isfinite(each[0]) for each in values) == tolerances.N_PROBES:
                break
        covariates = {}
        for each in likelihood.outcomes:
            hashes = _columns(model, each.name, each.length, longer=False)
            covariates[each.name] = () if checkpoint.follow_up else tuple(sorted(set(hashes)))
        outcomes = _outcomes(process, likelihood, progress)
        fingerprints.append(Fingerprint(outcomes, covariates, tuple(points), tuple(values)))
    particles = progress.particles
    draws = None
    if particles is not None:
        named = _by_name(process.alternative.parameters, particles.natural)
        draws = Draws(named, particles.log_weights, particles.r_hat, particles.ess)
    progress = replace(progress, particles=None)
    return replace(checkpoint, progress=progress, fingerprints=tuple(fingerprints), draws=draws)


def _probe_point(parameters: Parameters, step: float) -> np.ndarray:
    """Return a `z` with nothing special about it."""
    direction = np.sin(1.0 + np.arange(len(parameters.base)))
    direction[list(parameters.discontinuities)] = 0
    return parameters.box.clip(parameters.base + step * direction)


def _probe(data: Subset, natural: np.ndarray) -> tuple[float, ...]:
    """Return the log-likelihood at a point, and the ends of the supports that depend on it."""
    parameters = data.likelihood.parameters
    values = [float(data.fix(natural)(parameters.base)[0])]
    for _, variable in sorted(_variables(parameters).items()):
        if variable.kind == "dependent":
            others = natural.copy()
            others[variable.natural] = np.nan
            far = np.full(len(parameters.base), np.inf)
            ends = [parameters.natural(z, others)[variable.natural] for z in (-far, far)]
            values += _floats(np.sort(ends, axis=0))
    return tuple(values)


def _hash(*arrays: np.ndarray) -> str:
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(np.ascontiguousarray(array, dtype="<f8").tobytes())
    return digest.hexdigest()


def _outcomes(process: Process, likelihood: Likelihood, progress: Progress) -> dict[str, str]:
    seen = likelihood.on(process.units(None, progress.seen))
    return {each.name: _hash(each.rows, each.values) for each in seen.outcomes}


def _columns(model: CompiledModel, name: str, rows: int, longer: bool) -> Iterator[str]:
    """Hash the first rows of the user's columns that have just so many or, if `longer`, more."""
    if rows < tolerances.MIN_HASHED_ROWS:
        return
    for array in arrays_behind(model, name):
        for axis, length in enumerate(array.shape):
            if array.size and (length == rows or (longer and length > rows)):
                for column in np.moveaxis(array, axis, 0)[:rows].reshape(rows, -1).T:
                    # A constant column may be no more than a number that was broadcast.
                    if (column != column[0]).any():
                        yield _hash(np.nan_to_num(column))


def resume(
    earlier: Checkpoint,
    process: Process,
    models: list[CompiledModel],
    null: Null,
    settings: Mapping[str, Any],
) -> Progress:
    """Refuse anything but the process that was stopped, and return how far that had got."""
    progress = earlier.progress
    version_1 = earlier.version_1
    for key in earlier.settings if version_1 else {**settings, **earlier.settings}:
        if key == "null" and earlier.settings[key] != settings[key]:
            _check_setting(key, earlier.statement, null.statement)  # for the clearer message
        if key != "method":
            _check_setting(key, earlier.settings.get(key), settings.get(key))
    began = earlier.settings.get("method")
    _check_setting("method", began or "split", settings["method"] or "split")
    if len(progress.seen) != len(process.alternative.outcomes):
        raise ValueError(ANOTHER_MODEL)
    for outcome, count in zip(process.alternative.outcomes, progress.seen, strict=True):
        if outcome.length < count:
            raise ValueError(
                f"Cannot resume: `{outcome.name}` had {count:,} rows and now has "
                f"{outcome.length:,}. Set the old rows on the model, followed by the new ones."
            )
    if version_1:
        _check_version_1(earlier, process, null)
    else:
        likelihoods = (process.alternative, process.null)
        for old, likelihood, model in zip(earlier.fingerprints, likelihoods, models, strict=True):
            _check_fingerprint(old, process, likelihood, model, progress)
    draws = earlier.draws
    parameters = process.alternative.parameters
    if draws is None:
        return progress
    count = len(draws.log_weights)
    natural = version_1["draws"] if version_1 else _joined(parameters, draws.values, count)
    z = np.array([parameters.unconstrained(each) for each in natural])
    particles = Particles(z, natural, draws.log_weights, draws.r_hat, draws.ess)
    return replace(progress, particles=particles)


def _check_setting(key: str, old: Any, new: Any) -> None:
    if old == new:
        return
    if isinstance(old, dict) and isinstance(new, dict):
        name = next(name for name in {**old, **new} if old.get(name) != new.get(name))
        if name not in old or name not in new:
            change = "now among the {}, and was not" if name in new else "no longer among the {}"
            raise ValueError(
                f"Cannot resume: `{name}` is {change.format(key)}. Start a new process."
            )
        key = f"entry for `{name}` in the {key}"
        old = old.get(name)
        new = new.get(name)
    old, new = (each if isinstance(each, str) else shown(each) for each in (old, new))
    raise ValueError(f"Cannot resume: the {key} was {old} and is now {new}. Start a new process.")


def _check_fingerprint(
    old: Fingerprint,
    process: Process,
    likelihood: Likelihood,
    model: CompiledModel,
    progress: Progress,
) -> None:
    if _outcomes(process, likelihood, progress) != old.outcomes:
        is_censored = any(dist_name(obs.dist) == "Censored" for obs in model.model_graph.observed)
        raise ValueError(LONGER_FOLLOW_UP if is_censored else CHANGED_ROWS)
    for outcome, which in zip(likelihood.outcomes, likelihood.order, strict=True):
        columns = set(_columns(model, outcome.name, progress.seen[which], longer=True))
        if not columns.issuperset(old.covariates[outcome.name]):
            raise ValueError(CHANGED_ROWS)
    data = process.seen(likelihood, progress)
    for point, values in zip(old.points, old.values, strict=True):
        _check_values(_probe(data, _joined(likelihood.parameters, point, 1)[0]), values)


def _check_values(new: Any, old: Any) -> None:
    rtol = tolerances.SAME_LIKELIHOOD
    if len(new) != len(old) or not np.allclose(new, old, rtol=rtol, equal_nan=True):
        raise ValueError(ANOTHER_MODEL)


def _check_version_1(earlier: Checkpoint, process: Process, null: Null) -> None:
    """Make the checks of version 1, whose files have only sentences and internal coordinates."""
    old = earlier.version_1 or {}
    progress = earlier.progress
    region = null.region
    _check_setting("null space", old["null space"], ", ".join(null.space))
    if earlier.statement:
        exact = [region.fixed]
        if region.constraints:
            exact += [region.constraints.lower, region.constraints.upper]
        _check_setting("null", earlier.statement, null.statement)
        _check_setting("null", old["null's values"], repr([each.tolist() for each in exact]))
    if old["estimator's point"]:
        _check_setting("estimator", old["estimator's point"], str(_fixed_point(process).tolist()))
    arrays = []
    values = []
    for likelihood in (process.alternative, process.null):
        for outcome in likelihood.on(process.units(None, progress.seen)).outcomes:
            arrays += [outcome.rows, outcome.values, np.sort(outcome.covariates(), axis=1)]
        data = process.seen(likelihood, progress)
        values += [data(_probe_point(likelihood.parameters, step))[0] for step in (1e-4, 0.3, 2)]
    if _hash(*arrays) != old["digest"]:
        raise ValueError(CHANGED_ROWS)
    _check_values(np.nan_to_num(values, posinf=0, neginf=0), old["signature"])
