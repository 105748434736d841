"""The off-policy learner: it adds each rollout to a replay buffer, and updates the agent on samples from that."""

import logging
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor

from dac.agents.soft import SoftActorCritic, UpdateNoise
from dac.agents.terms import Loss
from dac.compilation.function import CompiledFunction, Compiler
from dac.data.replay import ReplayBatch, ReplayBuffer, Slots, gather_batch, get_window
from dac.data.reward_change import detect_reward_change, get_window_length
from dac.data.rollout import Rollout
from dac.networks.normalizer import CLIP_LIMIT
from dac.networks.parameters import FlatParameters
from dac.optim.adam import Adam, AdamState
from dac.seeding import derive_seed
from dac.training.interleave import Interleaver
from dac.training.optimization import average_metrics, compute_clipped_gradient

# This fraction of a minibatch trains a uniformly random option. The rest trains the option that acted, whose return
# can have more than one step.
RELABELED_FRACTION = 0.25


class UpdateState(NamedTuple):
    slots: Slots
    reward_scale: Tensor
    optimizers: dict[str, AdamState]
    max_norms: dict[str, Tensor]  # of the gradients
    next_vectors: dict[str, Tensor]  # each trained network's parameters after the current update


class OffPolicyLearner:
    """Every gradient of an update is taken at the same parameters.

    So the critic and the policies can step side by side, each as one compiled function from the stored transitions to
    its next parameters, and `thread_count` changes no result.

    Attributes:
        on_reward_change: Called after the rewards were found to have changed.
    """

    def __init__(self, agent: SoftActorCritic[Any], compiler: Compiler, thread_count: int = 1) -> None:
        self._agent, spaces, trained = agent, agent.spaces, agent.get_trained_networks()
        self.on_reward_change: Callable[[], None] = lambda: None
        action_size = None if spaces.has_discrete_actions else spaces.action_size
        num_envs, dtype = agent.spec.num_envs, getattr(torch, spaces.packed_dtype.name)
        self._capacity = agent.algo.get_capacity(num_envs, spaces.image_bytes)
        self.replay = ReplayBuffer(self._capacity, num_envs, spaces.packed_size, action_size, agent.device, dtype)
        if self._capacity < agent.algo.buffer_size:
            logging.getLogger("dac").info("algo.image_buffer_gb limits the buffer to %d transitions", self._capacity)
        groups = {name: [network] for name, (network, _) in trained.items()} | {"target_critic": [agent.target_critic]}
        self.parameters = FlatParameters(agent, groups)
        self._algorithms = {name: algo for name, (_, algo) in trained.items() if name in self.parameters.vectors}
        self._optimizers = {name: Adam(self.parameters, name, algo) for name, algo in self._algorithms.items()}
        self._state = UpdateState(
            self.replay.slots,
            torch.ones((), device=agent.device),
            {name: optimizer.state for name, optimizer in self._optimizers.items()},
            {name: torch.tensor(algo.max_grad_norm, device=agent.device) for name, algo in self._algorithms.items()},
            {name: self.parameters.vectors[name].clone() for name in self._optimizers},
        )
        parts = {"the update": tuple(trained)}
        # Compiling removes the other part's losses from each, but both would evaluate an encoder.
        if compiler.enabled and agent.device.type == "cpu" and agent.encoder is None:
            policy_names = tuple(name for name in trained if name != "critic")
            parts = {"the critic update": ("critic",), "the policy update": policy_names}
        self._parts = [
            CompiledFunction(title, partial(self._update_part, names), self.parameters, compiler)
            for title, names in parts.items()
        ]
        self._bound_parts, self._interleaver = (
            [part.bind(self._state) for part in self._parts],
            Interleaver(thread_count),
        )
        self._metric_names: dict[tuple[str, ...], list[str]] = {names: [] for names in parts.values()}
        # Options have their own generator, so that an agent with one option draws the flat agent's numbers.
        self._generators = {
            name: torch.Generator().manual_seed(derive_seed(agent.spec.seed, f"replay {name}"))
            for name in ("indices", "actions", "options")
        }

    def learn(self, rollout: Rollout, progress: float) -> dict[str, float]:
        """Update the agent and return scalars to log. `progress` is the completed fraction of the run."""
        previous_cursor, window_length = int(self.replay.cursors[0]), get_window_length(self.replay)
        self.replay.add(rollout)
        with torch.no_grad():
            metrics = {name: float(value) for name, value in self._agent.observe(rollout).items()}
            is_window_complete = self.replay.cursors[0] // window_length > previous_cursor // window_length
            if self._agent.algo.detect_reward_change and is_window_complete:
                self._handle_reward_change()
        if len(self.replay) < min(self._agent.algo.learning_starts, self._capacity // 2):
            if not previous_cursor:  # so that it compiles together with acting
                inputs = self._sample_inputs(dict.fromkeys(self._generators, torch.Generator()))
                for part in self._parts:
                    part.trace(self._state, *(tensor[0] for tensor in inputs))
            return metrics
        self._agent.apply_schedules(progress)
        self._state.reward_scale.fill_(rollout.reward_scale)  # type: ignore[arg-type]
        for name, optimizer in self._optimizers.items():
            metrics[f"train/{name}/learning_rate"] = rate = self._algorithms[name].get_learning_rate(progress)
            optimizer.prepare_steps(rate)
        scalar_rows = [self._run_update(*row) for row in zip(*self._sample_inputs(self._generators), strict=True)]
        return metrics | average_metrics(list(chain(*self._metric_names.values())), scalar_rows)

    def _handle_reward_change(self) -> None:
        """Stale values outrank a new task's rewards of zero, so the agent would never try what that task pays for."""
        if detect_reward_change(self.replay, lambda x: self._agent.normalizer(self._agent.encode(x))):
            logging.getLogger("dac").warning("The rewards changed: resetting the replay buffer and the critic")
            self.replay.discard_older_slots(get_window_length(self.replay) // 2)  # the change may lie in the window
            self._agent.reset_values()
            self.on_reward_change()

    def _sample_inputs(self, generators: Mapping[str, torch.Generator]) -> list[Tensor]:
        """Return the arguments of `_compute_losses`, each [updates, batch, ...]."""
        agent, shape = self._agent, self._agent.algo.get_minibatch_shape(self._agent.spec.num_envs)
        indices = self.replay.sample_indices(shape[0] * shape[1], agent.algo.replay_half_life, generators["indices"])
        random_options = torch.randint(agent.num_options, shape, generator=generators["options"]).to(agent.device)
        action_noise = agent.sample_action_noise((2, *shape), generators["actions"])
        option_noise = agent.sample_option_noise(shape, generators["options"])
        max_shift, shift_shape = agent.algo.random_shift, (*shape, 0 if agent.encoder is None else 4)
        shifts = torch.randint(-max_shift, max_shift + 1, shift_shape, generator=generators["actions"])
        return [indices.view(shape), shifts.to(agent.device), random_options, *action_noise, option_noise]

    def _encode_batch(self, batch: ReplayBatch, shifts: Tensor) -> ReplayBatch:
        """Shift each row's images by `shifts` [batch, 4], and replace them with their features (Yarats et al. 2022)."""
        if (encoder := self._agent.encoder) is None:
            return batch
        shift, next_shift = shifts[: len(batch.option)].chunk(2, 1) if self._agent.algo.random_shift else (None, None)
        with torch.no_grad():
            next_observation = encoder.encode_minibatch(batch.next_observation, next_shift)
        return batch._replace(
            observation=encoder.encode_minibatch(batch.observation, shift), next_observation=next_observation
        )

    def _normalize_rewards(self, reward: Tensor, scale: Tensor) -> Tensor:
        return (reward * scale).clamp(-CLIP_LIMIT, CLIP_LIMIT) if self._agent.spec.normalize.rewards else reward

    def _compute_losses(self, slots: Slots, reward_scale: Tensor, *inputs: Tensor) -> dict[str, Loss]:
        (indices, shifts, random_option, *noise), algo, ring_size = inputs, self._agent.algo, self.replay.ring_size
        reward = self._normalize_rewards(slots.reward[get_window(indices, ring_size, algo.n_steps)], reward_scale)
        is_relabeled = torch.arange(len(indices), device=indices.device) < RELABELED_FRACTION * len(indices)
        option = torch.where(is_relabeled, random_option, slots.option[indices].long())
        batch = gather_batch(slots, ring_size, indices, option, reward, algo.gamma)
        return self._agent.compute_losses(self._encode_batch(batch, shifts), UpdateNoise(*noise))

    def _run_update(self, *inputs: Tensor) -> Tensor:
        """Take one gradient step of every network, and return the scalars of `_metric_names`."""
        scalars: list[Any] = [None] * len(self._parts)

        def run_part(index: int) -> Iterator[None]:
            scalars[index], *_ = self._bound_parts[index](*inputs)
            yield from ()

        is_tracing = not all(part.runner for part in self._parts)  # tracing modifies the shared agent
        self._interleaver.run_jobs(map(run_part, range(len(scalars))), serial=is_tracing)
        for name, vector in self._state.next_vectors.items():
            self.parameters.vectors[name].copy_(vector)
        return torch.cat(scalars)

    def _update_part(
        self, names: tuple[str, ...], vectors: Mapping[str, Tensor], state: UpdateState, *inputs: Tensor
    ) -> list[Tensor]:
        """Write the next parameters of the networks `names`. Static shapes, and no host synchronisation."""
        with torch.enable_grad(), self._agent.coefficients.substitute_tensors():
            losses, tau = self._compute_losses(state.slots, state.reward_scale, *inputs), self._agent.algo.tau
        metrics: dict[str, Tensor] = {}
        for name in names:
            loss, loss_metrics = (losses["critic"][0], {}) if name == "encoder" else losses[name]
            if name in self._optimizers:  # otherwise its network is frozen
                tensors, max_norm = self.parameters.get_active_tensors(name), state.max_norms[name]
                gradient, norm = compute_clipped_gradient(loss, tensors, max_norm)
                self._optimizers[name].step(
                    state.optimizers[name], state.next_vectors[name].copy_(vectors[name]), gradient
                )
                loss_metrics |= {"loss": loss, "grad_norm": norm}
            metrics |= {f"train/{name}/{key}": value for key, value in loss_metrics.items()}
        if "critic" in names:  # no other part reads the target
            vectors["target_critic"].lerp_(state.next_vectors["critic"], tau)
        self._metric_names[names] = list(metrics)
        return [torch.stack(list(metrics.values())).detach()]

    def _get_optimizers(self) -> dict[str, Any]:
        return self._optimizers | self._agent.find_optimizers()

    def state_dict(self) -> dict[str, Any]:
        """The replay buffer is saved separately."""
        return {
            "optimizers": {name: optimizer.state_dict() for name, optimizer in self._get_optimizers().items()},
            "generators": {name: generator.get_state() for name, generator in self._generators.items()},
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, optimizer in self._get_optimizers().items():
            optimizer.load_state_dict(state["optimizers"][name])
        for name, generator in self._generators.items():
            generator.set_state(state["generators"][name])

    def close(self) -> None:
        self._interleaver.close()
