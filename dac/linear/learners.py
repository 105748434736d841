"""Option-critic, SARSA(0) and a primitive actor-critic. Each call trains for some episodes with one goal."""

from typing import NamedTuple

import numpy as np

from dac.envs.classic.jit import jit
from dac.envs.classic.moving_goal import State
from dac.envs.classic.pinball_layout import Array
from dac.linear.domain import Domain, apply_action, compute_potential, encode_state, sample_start
from dac.linear.functions import (
    add_features,
    ascend_log_policy,
    compute_action_advantage,
    compute_value,
    compute_values,
    find_max,
    sample_boltzmann,
    sample_epsilon_greedy,
    sigmoid,
)

MEAN_SQUARE_STEP_SIZE = 1e-3  # the step size of the two running mean squares that put r_in on the task's scale
MIN_MEAN_SQUARE = 1e-6  # so that options explore before the first reward


class Hyperparameters(NamedTuple):
    gamma: float
    temperature: float
    critic_rate: float
    actor_rate: float = 0.0
    termination_rate: float = 0.0
    epsilon: float = 0.0
    baseline: bool = False
    alpha: float = 0.0


class LinearWeights(NamedTuple):
    """All start at zero. The flat learners have one option."""

    policy: Array  # theta, [options * actions, size]
    action_value: Array  # Q_U, [options * actions, size]
    option_value: Array  # Q_O, [options, size]
    termination: Array  # eta, [options, size]
    mean_squares: Array  # of the task's TD error, and of r_in

    @classmethod
    def zeros(cls, domain: Domain, num_options: int) -> LinearWeights:
        rows = num_options * domain.action_count, num_options * domain.action_count, num_options, num_options
        policy, action_value, option_value, termination = (np.zeros((count, domain.size)) for count in rows)
        return cls(policy, action_value, option_value, termination, np.zeros(2))


@jit(inline="always")
def compute_bootstrap(domain: Domain, settings: Hyperparameters, estimate: float) -> float:
    """Return gamma times `estimate`, clipped to the possible returns. Without that, some Pinball runs diverge."""
    min_return = domain.min_reward / max(1 - settings.gamma, 1 / domain.episode_limit)
    return settings.gamma * min(max(estimate, min_return), domain.goal_reward)


@jit(nogil=True)
def train_option_critic(
    domain: Domain,
    goal: State,
    weights: LinearWeights,
    settings: Hyperparameters,
    generator: np.random.Generator,
    results: Array,
    potentials: Array,
    visited: Array,
) -> None:
    """Algorithm 1 of Liu et al. (2017), which with alpha = 0 is option-critic with intra-option Q-learning.

    Fills `results` [episodes, 2] with returns and lengths, and `visited` with as many states as it holds.
    """
    policy, action_value, option_value, termination, mean_squares = weights
    features, next_features, scale = (
        np.empty_like(domain.rate_scales),
        np.empty_like(domain.rate_scales),
        domain.rate_scales,
    )
    probabilities, q = np.empty(domain.action_count), np.empty(len(option_value))
    visited_count = 0
    for episode in range(len(results)):
        state = sample_start(domain, goal, generator.random())
        offset = encode_state(domain, state, features)
        compute_values(option_value, 0, offset, features, q)
        option = sample_epsilon_greedy(q, settings.epsilon, generator.random(), generator.random())
        total_reward, steps, terminated = 0.0, 0, False
        while not terminated and steps < domain.episode_limit:
            first_row = option * domain.action_count
            compute_values(policy, first_row, offset, features, probabilities)
            action = sample_boltzmann(probabilities, settings.temperature, generator.random())
            previous_potential = compute_potential(domain, potentials, state, option) if settings.alpha else 0.0
            reward, terminated = apply_action(domain, state, action, goal, generator.random())
            next_offset = encode_state(domain, state, next_features)
            total_reward, steps = total_reward + reward, steps + 1
            if visited_count < len(visited):
                visited[visited_count] = state
                visited_count += 1

            # 1. Option evaluation. Only Q_U, the critic of the intra-option policies, includes r_in.
            compute_values(option_value, 0, next_offset, next_features, q)
            beta = sigmoid(compute_value(termination, option, next_offset, next_features))
            bootstrap = (
                0.0 if terminated else compute_bootstrap(domain, settings, (1 - beta) * q[option] + beta * find_max(q))
            )
            target = reward + bootstrap
            option_error = target - compute_value(option_value, option, offset, features)
            if settings.alpha:
                intrinsic = compute_potential(domain, potentials, state, option) - previous_potential
                mean_squares[0] += MEAN_SQUARE_STEP_SIZE * (option_error**2 - mean_squares[0])
                mean_squares[1] += MEAN_SQUARE_STEP_SIZE * (intrinsic**2 - mean_squares[1])
                intrinsic *= (
                    np.sqrt(max(mean_squares[0], MIN_MEAN_SQUARE) / mean_squares[1]) if mean_squares[1] else 0.0
                )
                # Mixing the reward alone, as the paper does, would make the goal worth less than an adjacent cell.
                target = settings.alpha * intrinsic + (1 - settings.alpha) * target
            action_error = target - compute_value(action_value, first_row + action, offset, features)
            add_features(action_value, first_row + action, offset, features, scale, settings.critic_rate * action_error)
            add_features(option_value, option, offset, features, scale, settings.critic_rate * option_error)

            # 2. Option improvement.
            advantage = compute_action_advantage(
                action_value, first_row, offset, features, probabilities, action, settings.baseline
            )
            ascend_log_policy(
                policy, first_row, offset, features, scale, probabilities, action, settings.actor_rate * advantage
            )
            if not terminated:
                beta_gradient = beta * (1 - beta) * (q[option] - find_max(q))
                add_features(
                    termination, option, next_offset, next_features, scale, -settings.termination_rate * beta_gradient
                )
                if generator.random() < beta:
                    option = sample_epsilon_greedy(q, settings.epsilon, generator.random(), generator.random())
            features, next_features, offset = next_features, features, next_offset
        results[episode] = total_reward, float(steps)


@jit(nogil=True)
def train_primitive(
    domain: Domain,
    goal: State,
    weights: LinearWeights,
    settings: Hyperparameters,
    generator: np.random.Generator,
    results: Array,
    has_actor: bool,
) -> None:
    """SARSA(0), acting by Boltzmann on Q; or, `has_actor`, that critic with a Boltzmann actor (AC-PG)."""
    action_value, scale = weights.action_value, domain.rate_scales
    preferences = weights.policy if has_actor else action_value
    features, next_features = np.empty_like(scale), np.empty_like(scale)
    probabilities, next_probabilities = np.empty(domain.action_count), np.empty(domain.action_count)
    for episode in range(len(results)):
        state = sample_start(domain, goal, generator.random())
        offset = encode_state(domain, state, features)
        compute_values(preferences, 0, offset, features, probabilities)
        action = sample_boltzmann(probabilities, settings.temperature, generator.random())
        total_reward, steps, terminated = 0.0, 0, False
        while not terminated and steps < domain.episode_limit:
            reward, terminated = apply_action(domain, state, action, goal, generator.random())
            next_offset = encode_state(domain, state, next_features)
            total_reward, steps = total_reward + reward, steps + 1
            compute_values(preferences, 0, next_offset, next_features, next_probabilities)
            next_action = sample_boltzmann(next_probabilities, settings.temperature, generator.random())

            bootstrap = (
                0.0
                if terminated
                else compute_bootstrap(
                    domain, settings, compute_value(action_value, next_action, next_offset, next_features)
                )
            )
            error = reward + bootstrap - compute_value(action_value, action, offset, features)
            add_features(action_value, action, offset, features, scale, settings.critic_rate * error)
            if has_actor:
                advantage = compute_action_advantage(
                    action_value, 0, offset, features, probabilities, action, settings.baseline
                )
                ascend_log_policy(
                    preferences, 0, offset, features, scale, probabilities, action, settings.actor_rate * advantage
                )
            features, next_features, offset, action = next_features, features, next_offset, next_action
            probabilities, next_probabilities = next_probabilities, probabilities
        results[episode] = total_reward, float(steps)
