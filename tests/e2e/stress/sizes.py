"""The size of the stress tests, quick by default or full with `STRESS=full`, and their random seed, `STRESS_SEED`."""

import os
import random

IS_FULL_SIZE = os.environ.get("STRESS") == "full"
SEED = int(os.environ.get("STRESS_SEED", "1"))


def select_by_size(*, quick, full):
    """Return `full` if `STRESS=full` is set, and otherwise `quick`."""
    return full if IS_FULL_SIZE else quick


def create_rng(*labels):
    """Return a random number generator that is seeded with `SEED` and `labels`."""
    return random.Random(repr((SEED, *labels)))
