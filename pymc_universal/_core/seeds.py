"""A random generator for each use of a seed."""

import numpy as np

# Each use of the seed has a stream of its own, so what is done with D0 cannot alter D1's draws.
SPLITS, ESTIMATE, NULL_FIT, FULL_FIT, DECISION, TRIALS, NOISE_D0, NOISE_D1 = range(8)


def seeded_rng(root: int, *key: int) -> np.random.Generator:
    """Return the generator for one use of a seed, unaffected by any other use."""
    return np.random.default_rng(np.random.SeedSequence(root, spawn_key=key))
