"""The first run of a linear agent, as a `Policy`."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit

from dac.config.agents import Linear, LinearOC, Sarsa
from dac.data.rollout import DUMMY_OPTION
from dac.envs.spaces import Spaces
from dac.errors import UsageError
from dac.inference.policy import Policy
from dac.linear.domain import compute_fourier_features, interpolate_table
from dac.linear.experiment import get_hyperparameters
from dac.linear.functions import compute_value, compute_values, sample_boltzmann, sample_epsilon_greedy, sigmoid


class LinearPolicy(Policy):
    def __init__(self, settings: Linear, spaces: Spaces, state: dict[str, Any]) -> None:
        """`state` is that of a `LinearTrainer`."""
        if (weights := state["weights"]) is None:
            raise UsageError("no run of this linear agent is complete yet")
        self.weights = {name: tensor.numpy() for name, tensor in weights.items()}
        super().__init__(spaces, len(self.weights["option_value"]), action_repeat=1, run_seed=0)
        self._preference_weights = self.weights["action_value" if isinstance(settings, Sarsa) else "policy"]
        self._hyperparameters, self._order = get_hyperparameters(settings), settings.fourier_order
        self._is_tabular = not spaces.continuous_entries.any()
        self._has_options = isinstance(settings, LinearOC)
        self._potentials = np.asarray(state["potentials"])

    def _compute_features(self, state: NDArray[Any]) -> NDArray[Any]:
        return state.astype(float) if self._is_tabular else compute_fourier_features(state, self._order)

    def _inspect_chunk(self, flat: NDArray[Any]) -> dict[str, NDArray[Any]]:
        features = np.array([self._compute_features(state) for state in flat])
        preferences = (features @ self._preference_weights.T).reshape(len(flat), self.num_options, -1)
        outputs = {"action_mode": preferences.argmax(-1)}
        if self._has_options:
            q, epsilon = features @ self.weights["option_value"].T, self._hyperparameters.epsilon
            is_greedy = q == q.max(-1, keepdims=True)
            master = epsilon / self.num_options + (1 - epsilon) * is_greedy / is_greedy.sum(-1, keepdims=True)
            outputs |= {"master": master, "termination": expit(features @ self.weights["termination"].T), "q_values": q}
        if self._potentials.any():
            outputs["eigenfunctions"] = np.array([self._compute_potentials(state) for state in flat.astype(float)])
        return outputs

    def _compute_potentials(self, state: NDArray[Any]) -> Any:
        if self._is_tabular:
            return self._potentials[:, state.argmax(), 0, 0, 0]
        return [interpolate_table(self._potentials, state, option) for option in range(self.num_options)]

    def _sample_actions(
        self, flat: NDArray[Any], previous_option: NDArray[Any], deterministic: bool
    ) -> tuple[Any, Any]:
        uniforms = torch.rand(len(flat), 4, generator=self._generator, dtype=torch.float64).numpy()
        q, preferences = np.empty(self.num_options), np.empty(self.spaces.action_size)
        terminations, actions, options = self.weights["termination"], [], []
        is_forced = self.forced_option is not None
        for state, option, (stop_uniform, *master_uniforms, uniform) in zip(
            flat, np.full(len(flat), self.forced_option) if is_forced else previous_option, uniforms, strict=True
        ):
            features = self._compute_features(state)
            if not is_forced and (
                option == DUMMY_OPTION or stop_uniform < sigmoid(compute_value(terminations, option, 0, features))
            ):
                compute_values(self.weights["option_value"], 0, 0, features, q)
                option = sample_epsilon_greedy(q, self._hyperparameters.epsilon, *master_uniforms)
            compute_values(self._preference_weights, option * len(preferences), 0, features, preferences)
            sampled_action = sample_boltzmann(preferences, self._hyperparameters.temperature, uniform)
            actions.append(preferences.argmax() if deterministic else sampled_action)
            options.append(option)
        return np.array(actions), np.array(options)
