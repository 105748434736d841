"""DAC+SAC on an MDP that is solved exactly. The oracle is a linear system over the states (previous option, s)."""

from itertools import product

import gymnasium
import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete

from dac.agents.soft import UpdateNoise
from dac.data.replay import ReplayBatch
from dac.data.rollout import DUMMY_OPTION
from tests.agents.test_exact_gradients import (
    DYNAMICS,
    END,
    GAMMA,
    REWARD,
    START,
    STATES,
    A,
    K,
    S,
    assert_is_gradient_of,
)
from tests.support import make_sac_config, make_trainer

LOW_TEMPERATURE, HIGH_TEMPERATURE, ETA = 0.3, 0.6, 0.4


class TabularEnv(gymnasium.Env):
    observation_space, action_space = Discrete(S), Discrete(A)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state = self.np_random.choice(S, p=START)
        return self.state, {}

    def step(self, action):
        reward, self.state = REWARD[self.state, action], self.np_random.choice(S + 1, p=DYNAMICS[self.state, action])
        return self.state % S, reward, self.state == END, False, {}


def make_random_trainer(**overrides):
    agent = {"deliberation_cost": ETA, "usage_coef": 0, "high": {"ent_coef": HIGH_TEMPERATURE}}
    algo = {"gamma": GAMMA, "ent_coef": LOW_TEMPERATURE, "weight_decay": 0} | overrides.pop("algo", {})
    settings = {"env": TabularEnv, "num_options": K, "network": {"hidden": []}, "normalize": {"rewards": False}}
    trainer = make_trainer(make_sac_config(**settings, agent=agent, algo=algo, **overrides))
    generator = torch.Generator().manual_seed(0)
    for parameter in *trainer.agent.options.parameters(), *trainer.agent.high.parameters():
        parameter.data.normal_(generator=generator)
    return trainer


class SoftSolution:
    """The dummy option is -1, so it indexes the last row of `value` and `occupancy`."""

    @torch.no_grad()
    def __init__(self, agent):
        states = STATES[:S].to(agent.high.master.weight)
        log_master, logits = agent.high(states)
        master, beta = log_master.exp().numpy(), logits.sigmoid().numpy()
        policy = np.stack([agent.options(states, torch.full((S,), o)).log_probs.exp() for o in range(K)], 1)
        self.high = np.zeros((K + 1, S, K))
        chain, reward = np.zeros((K + 1, S, K + 1, S)), np.zeros((K + 1, S))
        for p, s, o in product(range(DUMMY_OPTION, K), range(S), range(K)):
            stop = 1 if p == DUMMY_OPTION else beta[s, p]
            probability = self.high[p, s, o] = stop * master[s, o] + (1 - stop) * (o == p)
            low_reward = policy[s, o] @ (REWARD[s] - LOW_TEMPERATURE * np.log(policy[s, o]))
            cost = ETA * (p not in (DUMMY_OPTION, o))
            reward[p, s] += probability * (low_reward - cost - HIGH_TEMPERATURE * np.log(probability))
            chain[p, s, o] += probability * policy[s, o] @ DYNAMICS[s, :, :S]
        visits = np.linalg.inv(np.eye(reward.size) - GAMMA * chain.reshape(reward.size, -1))
        self.value = (visits @ reward.ravel()).reshape(K + 1, S)
        self.occupancy = (START @ visits[-S:]).reshape(K + 1, S)
        self.total = START @ self.value[DUMMY_OPTION]
        self.q = REWARD[:, None] + GAMMA * np.einsum("sat,ot->soa", DYNAMICS[..., :S], self.value[:K])


@torch.no_grad()
def test_critic_converges_to_the_soft_values_of_both_mdps_under_uniformly_random_actions():
    algo = {"learning_rate": 0.05, "tau": 0.2, "batch_size": 1024, "replay_half_life": None, "buffer_size": 100_000}
    trainer = make_random_trainer(
        exploration={"name": "repeat", "epsilon": 1, "max_duration": 1},
        freeze=["options", "terminations", "master"],
        algo=algo | {"gradient_steps": 6},
        num_envs=64,
        steps=80_000,
    )
    while trainer.steps < trainer.total:
        trainer.advance()
    agent, solution = trainer.agent, SoftSolution(trainer.agent)
    states, options = STATES[:S].float().repeat_interleave(K, 0), torch.arange(K).repeat(S)
    low_actions = agent.evaluate_low_actions(agent.critic, states, options, None)
    np.testing.assert_allclose(low_actions.q.view(S, K, A), solution.q, atol=0.06)
    assert np.ptp(solution.q, axis=1).max() > 0.3, "the options' values must differ by more than the tolerance"
    low_values = low_actions.compute_soft_value(LOW_TEMPERATURE).view(S, K)
    for previous_option in range(DUMMY_OPTION, K):
        high_actions = agent.evaluate_high_actions(STATES[:S].float(), torch.full((S,), previous_option), low_values)
        high_values = high_actions.compute_soft_value(HIGH_TEMPERATURE)
        np.testing.assert_allclose(high_values, solution.value[previous_option], atol=0.06)


@pytest.mark.parametrize("level", ["low", "high"])
def test_actor_gradient_matches_finite_differences_of_the_soft_return(level):
    agent = make_random_trainer().agent.double()
    agent.low_temperature.log_value.data[:] = np.log(LOW_TEMPERATURE)  # in double precision
    agent.high_temperature.log_value.data[:] = np.log(HIGH_TEMPERATURE)
    solution, head = SoftSolution(agent), agent.critic.members[0][1]
    shared = solution.q.mean(1, keepdims=True)
    head.weight.data = torch.tensor(shared + (solution.q - shared) / agent.critic.scale).view(S, -1).T
    noise, loss = UpdateNoise(*torch.zeros(2, 1, A), torch.zeros(1, K + 2)), 0
    for p, s, o in product(range(DUMMY_OPTION, K), range(S), range(K)):
        integers, zero = torch.tensor([[p], [o], [0]]), torch.zeros(1)
        batch = ReplayBatch(STATES[s][None], *integers, zero, zero, STATES[s][None])
        loss += solution.occupancy[p, s] * solution.high[p, s, o] * agent.compute_losses(batch, noise)[level][0]
    parameters = list((agent.options if level == "low" else agent.high).parameters())
    gradient = -torch.cat([part.flatten() for part in torch.autograd.grad(loss, parameters)]).numpy()
    assert_is_gradient_of(lambda: SoftSolution(agent).total, parameters, gradient)
