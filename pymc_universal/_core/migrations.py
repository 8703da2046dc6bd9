"""Files of earlier format versions, turned into today's records.

Version 1 mirrored the classes of its day. Their names live on here, as text, and nowhere else.
Version 2 has today's record, and lacks the checksums.
"""

import json
from typing import Any

import numpy as np
import xarray as xr

KINDS = {
    "ClosestNull": "closest_null",
    "ConfidenceSequence": "confidence_sequence",
    "ConfidenceSet": "confidence_set",
    "InvariantResult": "invariant_test",
    "MLEResult": "maximum_likelihood",
    "MergedEvidence": "merged_evidence",
    "ModelCheck": "model_check",
    "MonteCarloResult": "monte_carlo_test",
    "Plan": "mean_test_plan",
    "Power": "power",
    "Selection": "model_selection",
    "SequentialResult": "sequential_test",
    "SplitResult": "split_test",
}
RENAMED = {"handling": "report", "position": "progress", "sections": "entries", "times": "time"}
ESTIMATORS = {"fixed point": "point", "user's density": "density", "user's function": "function"}


def from_version_1(dataset: xr.Dataset) -> tuple[str, dict[str, Any]]:
    """Return the kind of result in a version 1 file, and its record as it is today."""
    root = json.loads(dataset.attrs["record"])
    return from_version_2(KINDS[root["class"]], _decode(root, dataset))


def from_version_2(kind: str, record: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Withdraw "proved" from a sequence for a derived quantity, which may have been nonlinear."""
    if kind == "confidence_sequence" and (checkpoint := record.get("checkpoint")):
        settings = checkpoint["settings"]
        is_parameter = settings["variable"] in settings.get("parameters", ())
        if not is_parameter and settings.get("method") != "invariant":
            checkpoint["report"]["maximum"] = "searched"
    return kind, record


def _decode(node: Any, dataset: xr.Dataset) -> Any:
    if isinstance(node, list):
        return tuple(_decode(part, dataset) for part in node)
    if not isinstance(node, dict):
        return node
    if "variable" in node:
        return dataset[node["variable"]].to_numpy()
    if "values" in node:
        return np.array(node["values"], node["dtype"]).reshape(node["shape"])
    if "dict" in node:
        return dict(_decode(node["dict"], dataset))
    if "table" in node or node.get("points"):
        columns = node.get("table") or node["points"]
        return {name: _decode(column, dataset) for name, column in columns.items()}
    if "points" in node:
        return tuple({} for _ in range(node["count"]))
    record = {RENAMED.get(k, k): _decode(v, dataset) for k, v in node["fields"].items()}
    return _checkpoint(record) if node["class"] == "Checkpoint" else record


def _checkpoint(record: dict[str, Any]) -> dict[str, Any]:
    """Recover the settings that were written as text, and set aside what only a model can check."""
    words = record["settings"]
    smoothing = record["smoothing"]
    estimator, _, point = words["estimator"].partition(": ")
    record["settings"] = {
        "variable": words.get("variable"),
        "alpha": float(words["alpha"]),
        "estimator": ESTIMATORS.get(estimator, estimator),
        "smoothing": None if smoothing is None else (smoothing["bandwidth"], smoothing["kernel"]),
        "batch_size": record["batch_size"],
        "burn_in": record["burn_in"],
    }
    record["statement"] = words.get("null", "")
    record["version_1"] = {
        "null's values": words.get("null's values"),
        "null space": words["null space"],
        "estimator's point": point or None,
        "digest": record.pop("digest"),
        "signature": record.pop("signature"),
    }
    particles = record["progress"].pop("particles")
    if particles is not None:
        record["version_1"]["draws"] = particles.pop("natural")
        del particles["z"]
        record["draws"] = particles | {"values": {}}
    return record
