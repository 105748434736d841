"""Seeds for independent random generators, so that adding a component changes no other component's samples."""

import zlib

import numpy as np


def derive_seeds(seed: int, purpose: str, count: int) -> list[int]:
    """Return `count` 32-bit seeds that are independent for each `seed` and `purpose`.

    The `purpose` strings are part of the stored format: changing one changes every run that uses it.
    """
    return np.random.SeedSequence(seed, spawn_key=[zlib.crc32(purpose.encode())]).generate_state(count).tolist()


def derive_seed(seed: int, purpose: str) -> int:
    return derive_seeds(seed, purpose, 1)[0]
