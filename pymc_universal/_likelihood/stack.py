"""The likelihoods of many sets of rows, each at a point of its own."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from pymc_universal._likelihood.interface import Subset


class Stack:
    """Evaluates together the subsets that have one shape, if their kind can."""

    def __init__(self, subsets: Sequence[Subset]) -> None:
        by_shape = defaultdict(list)
        for place, subset in enumerate(subsets):
            by_shape[subset.stacks_with].append(place)
        self._parts = [
            (places, subsets[places[0]].stacked([subsets[place] for place in places]))
            for places in by_shape.values()
        ]

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Call each subset at its row of `points`. Return the values and the gradients."""
        values = np.zeros(len(points))
        gradients = np.zeros(points.shape)
        for places, together in self._parts:
            values[places], gradients[places] = together(points[places])
        return values, gradients
