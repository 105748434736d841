"""The interface that on-policy and off-policy agents share: acting."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from dac.agents.coefficients import Coefficients
from dac.algorithms import BaseAlgorithm
from dac.config.agents import AgentSettings
from dac.config.groups import Network, Normalize
from dac.config.intrinsic import IntrinsicChoice
from dac.data.rollout import Rollout
from dac.envs.spaces import Spaces
from dac.networks.distributions import Categorical, Gaussian
from dac.networks.encoder import ImageEncoder
from dac.networks.normalizer import ObservationNormalizer
from dac.seeding import derive_seed
from dac.settings import Settings


def group_options(inherited_options: Sequence[int], num_options: int) -> list[int]:
    """Return the sizes of the groups of options that share hidden layers: the inherited ones, and then any others."""
    added_count = num_options - sum(inherited_options)
    return [*inherited_options, added_count] if added_count > 0 else list(inherited_options)


@dataclass(frozen=True, kw_only=True)
class AgentSpec:
    """The spaces and settings groups that any agent is built from. Most fields are the `Config` key of that name.

    `inherited_options` is the `option_groups` of the agent in `init_from`.
    """

    spaces: Spaces
    algo: BaseAlgorithm
    network: Network
    normalize: Normalize
    intrinsic: IntrinsicChoice
    freeze: Sequence[str]
    num_options: int
    num_envs: int
    seed: int
    inherited_options: Sequence[int] = ()

    @property
    def option_groups(self) -> list[int]:
        return group_options(self.inherited_options, self.num_options)


class Agent[S: AgentSettings](nn.Module, ABC):
    """A subclass is constructed as `cls(settings, spec)`, where `settings` names it as its `implementation`."""

    options: nn.Module  # from normalised observations and options to a distribution of actions

    def __init__(self, settings: S, spec: AgentSpec, num_options: int) -> None:
        super().__init__()
        spaces = spec.spaces
        self.spec, self.spaces, self.num_options = spec, spaces, num_options
        self.option_groups = spec.option_groups if num_options == spec.num_options else [num_options]
        self.settings, self.algo = copy(settings), copy(spec.algo)  # `Coefficients` writes to these
        self.normalizer = ObservationNormalizer(torch.tensor(spaces.continuous_entries & spec.normalize.observations))
        self.encoder: ImageEncoder | None = None
        if spaces.image_leaves:
            encoder = self.build_seeded("encoder", lambda: ImageEncoder(spaces, spec.network.image_channels))
            self.encoder = encoder.requires_grad_(not spec.freeze)  # a frozen network's inputs must not change

    @property
    def device(self) -> torch.device:
        return self.normalizer.shift.device

    def register_coefficients(self) -> None:
        """Call after construction, when the settings groups that the losses read are attributes."""
        self.coefficients = Coefficients(group for group in vars(self).values() if isinstance(group, Settings))
        self._scheduled_modules: list[Any] = [module for module in self.modules() if hasattr(module, "apply_schedule")]

    def apply_schedules(self, progress: float) -> None:
        """Give every schedule its value for when the fraction `progress` of the run is complete."""
        for module in self._scheduled_modules:
            module.apply_schedule(progress)

    def find_optimizers(self) -> dict[str, torch.optim.Optimizer]:
        """Return the optimisers that the modules own, such as a learned intrinsic reward's."""
        attributes = ((f"{path}.{k}", v) for path, module in self.named_modules() for k, v in vars(module).items())
        return {name: value for name, value in attributes if isinstance(value, torch.optim.Optimizer)}

    def build_seeded[M: nn.Module](self, name: str, factory: Callable[[], M]) -> M:
        """Call `factory` with a seed derived from `name`, and restore torch's global generator afterwards."""
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(derive_seed(self.spec.seed, name))
            return factory()

    def encode(self, packed: Tensor) -> Tensor:
        """Return the raw observations [..., observation_size] of `packed`, a result of `Spaces.flatten`."""
        return packed if self.encoder is None else self.encoder(packed)

    def act(
        self, raw_observation: Tensor, previous_option: Tensor, option_noise: Tensor, action_noise: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return the action, the option, and whether the previous option terminated. A pure function.

        Args:
            raw_observation: [batch, observation_size].
            previous_option: [batch], DUMMY_OPTION at an episode's first step.
            option_noise: From `sample_option_noise`.
            action_noise: From `sample_action_noise`, or zeros for the action's mode.
        """
        observation = self.normalizer(raw_observation)
        option, stopped = self.select_option(observation, previous_option, option_noise)
        return self.options(observation, option).sample(action_noise), option, stopped

    def sample_option_noise(self, batch_shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
        return Categorical.sample_noise((*batch_shape, self.num_options + 2), generator).to(self.device)

    def sample_action_noise(self, batch_shape: tuple[int, ...], generator: torch.Generator) -> Tensor:
        distribution = Gaussian if self.spaces.has_box_actions else Categorical
        return distribution.sample_noise((*batch_shape, self.spaces.action_size), generator).to(self.device)

    @abstractmethod
    def select_option(self, observation: Tensor, previous_option: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return the option, and whether the previous one terminated, both [batch]."""

    def inspect(self, raw_observation: Tensor) -> dict[str, Tensor]:
        """Return the arrays of `Policy.inspect`, each [batch, options, ...]. Subclasses add those that they have."""
        policy = self.options(*self.pair_with_options(self.normalizer(raw_observation)))
        return {"action_mode": policy.sample(raw_observation.new_zeros(())).unflatten(0, (-1, self.num_options))}

    def pair_with_options(self, rows: Tensor) -> tuple[Tensor, Tensor]:
        """Return each of `rows` [batch, size] once for each option, and those options, both [batch * options, ...]."""
        options = torch.arange(self.num_options, device=rows.device).repeat(len(rows))
        return rows[:, None].expand(-1, self.num_options, -1).flatten(0, 1), options

    def observe(self, rollout: Rollout) -> dict[str, Tensor]:
        """Update the state that gradients do not train, once for each `rollout`. Returns scalars to log."""
        if not self.spec.freeze:  # a frozen network's inputs must not change
            self.normalizer.update(rollout.raw_observation.flatten(0, 1))
            if self.encoder is not None and rollout.packed_observation is not None:
                self.encoder.update_statistics(rollout.packed_observation[-1])
        return {}
