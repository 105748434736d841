"""Gives an environment that samples from global random generators private copies of them."""

import random
import sys

import numpy as np

from dac.seeding import derive_seeds


class GlobalGenerators:
    """A context in which `numpy.random`, `random` and torch use this object's generator states.

    An environment is then reproducible, and independent of its other copies, of evaluation and of the process that
    it runs in.
    """

    def __init__(self, seed: int) -> None:
        torch = sys.modules.get("torch")  # an environment that samples from torch has imported it
        self._torch_generator = torch.default_generator if torch else None
        self.seed(seed)

    def seed(self, seed: int) -> None:
        numpy_seed, python_seed, torch_seed = derive_seeds(seed, "global generators", 3)
        self._numpy_generator = np.random.MT19937(numpy_seed)
        self._python_state = random.Random(python_seed).getstate()
        if self._torch_generator is not None:
            self._torch_state = type(self._torch_generator)().manual_seed(torch_seed).get_state()

    def __enter__(self) -> None:
        self._swap_states()

    def __exit__(self, *_: object) -> None:
        self._swap_states()

    def _swap_states(self) -> None:
        numpy_generator, python_state = np.random.get_bit_generator(), random.getstate()
        np.random.set_bit_generator(self._numpy_generator)
        random.setstate(self._python_state)
        self._numpy_generator, self._python_state = numpy_generator, python_state  # type: ignore[assignment]
        if self._torch_generator is not None:
            torch_state = self._torch_generator.get_state()
            self._torch_generator.set_state(self._torch_state)
            self._torch_state = torch_state
