"""Properties of complete agents after training."""

from dataclasses import dataclass

import pytest
import torch
from torch import nn

import dac
from dac.data.tree import map_leaves
from dac.inference.policy import NeuralPolicy
from tests.support import ECHO, NEURAL_AGENTS, are_equal, make_config, make_trainer, train_in_memory


def evaluate_trainer(trainer):
    return dac.evaluate(NeuralPolicy(trainer.agent), ECHO, 20, env_kwargs=trainer.config.env_kwargs).mean()


def train_on_echo(**overrides):
    algo = {"n_steps": 10, "learning_rate": 0.02, "gamma": 0.5} | overrides.pop("algo", {})
    return train_in_memory(make_config(steps=4000, num_envs=8, algo=algo, **overrides))


@pytest.mark.parametrize("actions", ["box", "discrete"])
@pytest.mark.parametrize("algo", ["ppo", "a2c"])
@pytest.mark.parametrize("agent", NEURAL_AGENTS)
def test_learns_a_trivial_task(agent, algo, actions):
    assert evaluate_trainer(train_on_echo(agent=agent, algo={"name": algo}, env_kwargs={"actions": actions})) > 9


@pytest.mark.parametrize("observations", ["discrete", "dict"])
def test_learns_from_discrete_and_dict_observations(observations):
    assert evaluate_trainer(train_on_echo(env_kwargs={"observations": observations})) > 9


@pytest.mark.parametrize("updates", ["in_turn", "alternate"])
def test_learns_with_an_algorithm_for_each_level(updates):
    assert evaluate_trainer(train_on_echo(agent=dac.DAC(updates=updates, high=dac.A2C(), low={"n_epochs": 3}))) > 9


@dataclass(kw_only=True)
class PenalisedRatio(dac.Algorithm):
    penalty: float = 1.0

    def loss(self, batch):
        change = batch.log_prob - batch.old_log_prob
        return (self.penalty * change.square() - change.exp() * batch.advantage).mean()


def test_custom_algorithm_trains_both_levels():
    trainer = train_on_echo(algo={"name": f"{__name__}:PenalisedRatio", "penalty": 0.5})
    assert isinstance(trainer.agent.high_algo, PenalisedRatio) and isinstance(trainer.agent.low_algo, PenalisedRatio)
    assert not are_equal(trainer.agent.high.state_dict(), make_trainer(trainer.config).agent.high.state_dict())
    assert evaluate_trainer(trainer) > 9


@pytest.mark.parametrize("separate", [False, True])
def test_learns_with_custom_torso_and_optimizer(separate):
    network = {"torso": lambda size: nn.Sequential(nn.Linear(size, 7), nn.Tanh()), "separate": separate}
    assert evaluate_trainer(train_on_echo(network=network, optimizer=torch.optim.RMSprop)) > 9


@pytest.mark.parametrize("algo", ["ppo", "a2c"])
def test_dac_with_one_option_equals_flat_agent(algo):
    flat, one = (
        train_in_memory(make_config(agent=agent, num_options=1, algo={"name": algo})).agent for agent in ("flat", "dac")
    )
    for part in "options", "critic":
        torch.testing.assert_close(getattr(one, part).state_dict(), getattr(flat, part).state_dict())


def compute_first_losses(trainer):
    agent, (rollout, _) = trainer.agent, trainer.collector.collect()
    with torch.no_grad():
        targets = agent.compute_targets(rollout)
    for term in (term for phase in agent.get_phases()[0] for term in phase):
        data = rollout.steps, targets[term.name]
        yield term, *term.loss(*(data if term.time_ordered else map_leaves(lambda x: x.flatten(0, 1), data)))


@pytest.mark.parametrize("separate", [False, True])
@pytest.mark.parametrize("agent", NEURAL_AGENTS)
def test_each_loss_has_gradients_for_its_own_parameters_only(agent, separate):
    trainer = make_trainer(make_config(agent=agent, network={"separate": separate}))
    trainable = [parameter for parameter in trainer.agent.parameters() if parameter.requires_grad]
    owned = []
    for term, loss, _ in compute_first_losses(trainer):
        gradients = torch.autograd.grad(loss, trainable, allow_unused=True)
        reached = {id(p) for p, gradient in zip(trainable, gradients, strict=True) if gradient is not None}
        assert reached == {id(p) for network in term.networks for p in network.parameters()}
        owned += reached
    assert sorted(owned) == sorted(map(id, trainable))


@dataclass(kw_only=True)
class LargestLogRatio(dac.Algorithm):
    def loss(self, batch):
        return (batch.log_prob - batch.old_log_prob).abs().max()


@pytest.mark.parametrize("actions", ["box", "discrete"])
@pytest.mark.parametrize("agent", NEURAL_AGENTS)
def test_ratios_are_one_before_the_first_update(agent, actions):
    settings = {"name": agent} | ({"usage_coef": 0} if agent == "dac" else {})
    trainer = make_trainer(
        make_config(agent=settings, algo=LargestLogRatio(n_steps=16), env_kwargs={"actions": actions})
    )
    trainer.advance()  # so that the normaliser, and IOPG's belief, have moved
    ratios = [loss.item() for _, loss, logged in compute_first_losses(trainer) if "approx_kl" in logged]
    assert len(ratios) == (2 if agent == "dac" else 1) and max(ratios) < 1e-5


@pytest.mark.parametrize(("ends", "value"), [(False, 1 / (1 - 0.8)), (True, 1)])
@pytest.mark.parametrize("agent", NEURAL_AGENTS)
def test_time_limits_bootstrap_and_terminations_do_not(agent, ends, value):
    settings = {"name": agent} | {"dac": {"deliberation_cost": 0}, "oc": {"target_every": 64}}.get(agent, {})
    config = make_config(
        env="tests.toy_envs:Constant-v0",
        env_kwargs={"ends": ends},
        agent=settings,
        num_options=1,
        steps=3000,
        algo={"name": "ppo", "gamma": 0.8, "learning_rate": 0.1},
        normalize={"rewards": False, "observations": False},
    )
    assert train_in_memory(config).agent.critic(torch.ones(1, 1))[0, 0].item() == pytest.approx(value, abs=0.1)


def test_alternate_updates_one_level_and_the_critic_per_rollout():
    trainer = make_trainer(make_config(agent=dac.DAC(updates="alternate")))
    for expected in [{"high", "critic"}, {"low", "critic"}] * 2:
        before = map_leaves(torch.clone, trainer.learner.parameters.vectors)
        trainer.advance()
        assert {k for k, now in trainer.learner.parameters.vectors.items() if not now.equal(before[k])} == expected


def test_levels_share_a_phase_only_with_equal_schedules():
    def get_term_names(**settings):
        return [
            [term.name for term in phase]
            for phase in make_trainer(make_config(agent=dac.DAC(**settings))).agent.get_phases()[0]
        ]

    assert get_term_names(high={"learning_rate": 0.1}) == [["high", "low", "critic"]]
    assert get_term_names(high={"n_epochs": 2}) == get_term_names(updates="in_turn") == [["high"], ["low", "critic"]]


def test_deliberation_cost_increases_option_duration():
    def measure_duration(cost):
        agent = dac.DAC(deliberation_cost=cost, usage_coef=0)
        return train_on_echo(agent=agent, network={"initial_termination": 0.5}).get_summary()["options"][0]["duration"]

    assert measure_duration(1.0) > max(8, measure_duration(0.0))
