"""Each agent's real losses, on an MDP small enough to solve, against finite differences of its true return.

The oracle implements only call-and-return execution. It uses neither the high policy nor an MDP view.
"""

from itertools import product

import numpy as np
import pytest
import torch
from gymnasium.spaces import Discrete

import dac
from dac.api.components import build_agent
from dac.data.rollout import DUMMY_OPTION, Rollout, Steps, SuccessorIndex
from dac.data.tree import map_leaves
from dac.envs.spaces import Spaces

S, A, K, GAMMA = 3, 2, 3, 0.9
END = S  # the terminal successor
_random = np.random.default_rng(0)
START, DYNAMICS = _random.dirichlet(np.ones(S)), _random.dirichlet(np.ones(S + 1), (S, A))
REWARD = _random.normal(size=(S, A))
STATES = torch.eye(S + 1, S, dtype=torch.float64)


def make_agent(agent, algo="a2c", gamma=GAMMA, **settings):
    config = dac.Config(
        agent=agent,
        algo={"name": algo, "gamma": gamma, "gae_lambda": 1, "ent_coef": 0, "normalize_advantage": False},
        network={"hidden": []},  # on one-hot states, a table
        num_options=K,
        **settings,
    )
    instance = build_agent(config, Spaces(Discrete(S), Discrete(A))).double()
    generator = torch.Generator().manual_seed(0)
    for parameter in instance.parameters():
        parameter.data = torch.randn(parameter.shape, generator=generator, dtype=torch.float64)
    return instance


def make_rollout(steps, reward, terminated, done, *observations):
    return Rollout(steps, reward, terminated, done, *observations, SuccessorIndex.from_done(done))


def make_dac(eta, algo="a2c"):
    return make_agent({"name": "dac", "deliberation_cost": eta, "usage_coef": 0, "high": {"ent_coef": 0}}, algo)


@torch.no_grad()
def get_policy_tables(agent):
    """pi[s, o], beta[s, o] and pi_o[s, o, a]."""
    log_master, logits = agent.compute_kernel(STATES[:S])
    return log_master.exp().numpy(), logits.sigmoid().numpy(), agent.options(STATES[:S]).log_probs.exp().numpy()


def enumerate_choices(master, beta, previous, s):
    """Every (stopped, option, probability) of call-and-return execution."""
    stop = 1 if previous == DUMMY_OPTION else beta[s, previous]
    return [(True, o, stop * master[s, o]) for o in range(K)] + [(False, previous, 1 - stop)] * (
        previous != DUMMY_OPTION
    )


class Solution:
    """States are (previous option, s). DUMMY_OPTION is -1, so it indexes the last row."""

    def __init__(self, agent, eta=0.0):
        master, beta, policy = get_policy_tables(agent)
        self.outcomes = [
            (p, s, stopped, o, a, successor, probability * policy[s, o, a] * DYNAMICS[s, a, successor])
            for p, s, a, successor in product(range(DUMMY_OPTION, K), range(S), range(A), range(S + 1))
            for stopped, o, probability in enumerate_choices(master, beta, p, s)
        ]
        chain, reward, start = np.zeros((K + 1, S, K + 1, S + 1)), np.zeros((K + 1, S)), np.zeros((K + 1, S))
        for p, s, _, o, a, successor, probability in self.outcomes:
            chain[p, s, o, successor] += probability
            reward[p, s] += probability * (REWARD[s, a] - eta * (p not in (DUMMY_OPTION, o)))
        start[DUMMY_OPTION] = START
        visits = np.linalg.inv(np.eye(start.size) - GAMMA * chain[..., :S].reshape(start.size, -1))
        self.value = (visits @ reward.ravel()).reshape(K + 1, S)
        self.occupancy = (start.ravel() @ visits).reshape(K + 1, S)
        self.total = (start * self.value).sum()
        backed_up = REWARD[:, None] + GAMMA * np.einsum("sat,ot->soa", DYNAMICS[..., :S], self.value[:K])
        self.q = (policy * backed_up).sum(-1)

    def rollout(self):
        """Every transition, as a one-step episode of its own, and its discounted weight."""
        p, s, stopped, o, a, successor, probability = (np.array(column) for column in zip(*self.outcomes, strict=True))
        weight = self.occupancy[p, s] * probability
        p, s, stopped, o, a, successor, reward = (
            torch.tensor(x)[None] for x in (p, s, stopped, o, a, successor, REWARD[s, a])
        )
        steps, done = Steps(STATES[s], p, stopped, o, a), torch.ones_like(stopped)
        return make_rollout(
            steps, reward, successor == END, done, STATES[successor], STATES[s], STATES[successor]
        ), weight


def set_table(critic, table):
    shared = table.mean(1, keepdims=True)
    critic.head.weight.data = torch.tensor((shared + (table - shared) / critic.scale).T)
    critic.head.bias.data = torch.zeros(table.shape[1]).double()


def compute_expected_gradient(agent, name, rollout, weights):
    """Of minus the term's loss, on the parameters that it trains."""
    (term,) = (term for phase in agent.get_phases()[0] for term in phase if term.name == name)
    with torch.no_grad():
        data = rollout.steps, agent.compute_targets(rollout)[name]
    loss = 0
    for i, weight in enumerate(weights):
        steps, target = map_leaves(lambda x, i=i: x[:, i : i + 1] if term.time_ordered else x[:, i], data)
        loss += weight * len(rollout.done) * term.loss(steps, target)[0]
    parameters = [parameter for network in term.networks for parameter in network.parameters()]
    return parameters, -torch.cat([part.flatten() for part in torch.autograd.grad(loss, parameters)]).numpy()


def assert_is_gradient_of(true_return, parameters, gradient, step=1e-5):
    differences = []
    for parameter in parameters:
        flat = parameter.data.view(-1)
        for i, original in enumerate(flat.tolist()):
            flat[i] = original + step
            above = true_return()
            flat[i] = original - step
            differences.append((above - true_return()) / (2 * step))
            flat[i] = original
    assert np.abs(differences).max() > 1e-3
    np.testing.assert_allclose(gradient, differences, atol=1e-8)


def check_gradient(agent, term, eta=0.0):
    gradient = compute_expected_gradient(agent, term, *Solution(agent, eta).rollout())
    assert_is_gradient_of(lambda: Solution(agent, eta).total, *gradient)


@pytest.mark.parametrize("eta", [0, 0.3])
@pytest.mark.parametrize("algo", ["a2c", "ppo"])
@pytest.mark.parametrize("level", ["high", "low"])
def test_dac_gradients(level, algo, eta):
    agent = make_dac(eta, algo)
    set_table(agent.critic, Solution(agent, eta).q)
    check_gradient(agent, level, eta)


@pytest.mark.parametrize("eta", [0, 0.3])
def test_critic_gives_the_values_of_both_mdps(eta):
    agent = make_dac(eta)
    solution = Solution(agent, eta)
    set_table(agent.critic, solution.q)
    rollout, weights = solution.rollout()
    previous, s = rollout.steps.previous_option, rollout.steps.observation.argmax(-1)
    with torch.no_grad():
        derived = agent.compute_high_states(rollout, *agent.evaluate_networks(rollout), eta)[0].compute_value()
    np.testing.assert_allclose(derived, solution.value[previous, s], atol=1e-12)
    np.testing.assert_allclose(compute_expected_gradient(agent, "critic", rollout, weights)[1], 0, atol=1e-12)


@pytest.mark.parametrize("theorem", ["low", "high"])
def test_option_critic_intra_option_and_termination_theorems(theorem):
    agent = make_agent({"name": "oc", "epsilon": 0.4, "termination_margin": 0})
    for _ in range(10):  # the master is greedy on Q, and Q is the master's own
        set_table(agent.critic, Solution(agent).q)
    np.testing.assert_allclose(agent.critic(STATES[:END]).detach(), Solution(agent).q, atol=1e-12)
    set_table(agent.target_critic, Solution(agent).q)
    check_gradient(agent, theorem)


@pytest.mark.parametrize("level", ["low", "high"])
def test_ppoc_gradients(level):
    agent = make_agent({"name": "ppoc", "termination_margin": 0, "master_ent_coef": 0}, "ppo")
    set_table(agent.critic, Solution(agent).q)
    check_gradient(agent, level)


def test_ahp_gradient():
    agent = make_agent("ahp")
    set_table(agent.critic, np.roll(Solution(agent).value, 1, axis=0).T)
    check_gradient(agent, "policy")


def compute_option_probability(probabilities, states, options, actions):
    """Of these options and actions, given the states."""
    master, beta, policy = probabilities
    probability = 1
    for s, previous, o, a in zip(states, (DUMMY_OPTION, *options), options, actions, strict=False):
        probability *= (
            sum(c for _, chosen, c in enumerate_choices(master, beta, previous, s) if chosen == o) * policy[s, o, a]
        )
    return probability


def compute_dynamics_probability(states, actions):
    return START[states[0]] * np.prod([DYNAMICS[s, a, t] for s, a, t in zip(states, actions, states[1:], strict=False)])


def to_steps(states, options, actions):
    """Equal-length episodes [episodes, time], as [time, episodes]."""
    states, options, actions = (torch.tensor(x).T for x in (states, options, actions))
    previous = torch.cat([torch.full_like(options[:1], DUMMY_OPTION), options[:-1]])
    return Steps(STATES[states], previous, previous != options, options, actions)


@torch.no_grad()
def test_augmented_mdps_preserve_trajectory_probabilities():
    """Lemmas 1 and 2. Each MDP's dynamics hold the other's policy, and its own comes from its view."""
    agent = make_dac(0)
    master, beta, policy = probabilities = get_policy_tables(agent)
    for states, options in product(product(range(S), repeat=3), product(range(K), repeat=3)):
        under_options = 0
        for actions in product(range(A), repeat=3):
            expected = compute_dynamics_probability(states, actions) * compute_option_probability(
                probabilities, states, options, actions
            )
            steps = to_steps([states], [options], [actions]).flatten()
            high_policy, low_policy = (
                mdp.evaluate_policy(steps)[0].sum().exp() for mdp in (agent.high_mdp, agent.low_mdp)
            )
            next_options = [
                sum(c for _, chosen, c in enumerate_choices(master, beta, p, s) if chosen == o)
                for p, s, o in zip((DUMMY_OPTION, *options), states, options, strict=False)
            ]
            assert compute_dynamics_probability(states, actions) * np.prod(next_options) * low_policy == pytest.approx(
                expected
            )
            under_options += expected
        high_dynamics = [policy[s, o] @ DYNAMICS[s, :, t] for s, o, t in zip(states, options, states[1:], strict=False)]
        high = START[states[0]] * np.prod(high_dynamics) * high_policy
        assert high == pytest.approx(under_options)


def compute_action_probability(probabilities, states, actions):
    sequences = product(range(K), repeat=len(states))
    return sum(compute_option_probability(probabilities, states, options, actions) for options in sequences)


@torch.no_grad()
def test_iopg_recursion_matches_enumeration_across_rollouts_and_episodes():
    agent = make_agent("iopg", num_envs=1)
    states, actions = (0, 2, 1, 1, 0), (1, 0, 0, 1, 1)
    steps = to_steps([states], [(0,) * 5], [actions])
    twice = map_leaves(lambda x: torch.cat([x, x]), steps)
    log_probs = []
    for rows in slice(3), slice(3, None):
        part = Steps(*(field[rows] for field in twice))
        rollout = make_rollout(part, part.option.double(), part.stopped, part.stopped, *[part.observation] * 3)
        log_probs.append(agent.compute_targets(rollout)["policy"][0].old_log_prob)
    inferred = torch.cat(log_probs).view(2, 5).cumsum(1).exp()
    enumerated = [compute_action_probability(get_policy_tables(agent), states[:t], actions[:t]) for t in range(1, 6)]
    np.testing.assert_allclose(inferred, [enumerated, enumerated])


def test_iopg_gradient():
    episodes = list(product(product(range(S), repeat=3), product(range(A), repeat=3)))
    states, actions = zip(*episodes, strict=True)
    agent = make_agent("iopg", gamma=1, num_envs=len(episodes))
    steps, rewards = to_steps(states, np.zeros_like(states), actions), REWARD[states, actions].T

    # Every episode lasts three steps: the dynamics are conditioned on not ending early.
    dynamics = np.array(
        [compute_dynamics_probability(s, a) / np.prod(1 - DYNAMICS[s[:2], a[:2], END]) for s, a in episodes]
    )

    def compute_probabilities():
        probabilities = get_policy_tables(agent)
        return dynamics * [compute_action_probability(probabilities, *episode) for episode in episodes]

    done = torch.tensor([[False], [False], [True]]).expand(rewards.shape)
    successor = steps.observation.roll(-1, 0)
    rollout = make_rollout(steps, torch.tensor(rewards), done, done, successor, steps.observation, successor)
    assert_is_gradient_of(
        lambda: compute_probabilities() @ rewards.sum(0),
        *compute_expected_gradient(agent, "policy", rollout, compute_probabilities()),
    )


def test_option_critic_bootstraps_from_a_periodically_copied_target_network():
    agent = make_agent({"name": "oc", "target_every": 10**9})
    rollout, _ = Solution(agent).rollout()
    set_table(agent.target_critic, np.full((S, K), 10.0))
    with torch.no_grad():
        np.testing.assert_allclose(
            agent.compute_targets(rollout)["critic"] - rollout.reward, 9 * ~rollout.terminated, atol=1e-12
        )
        for copied in False, True:
            agent.observe(rollout)
            assert agent.target_critic.head.weight.equal(agent.critic.head.weight) == copied
            agent.steps_since_copy.fill_(10**9 - 1)


@pytest.mark.parametrize(
    ("agent", "setting", "objective"),
    [
        ("dac", "usage_coef", lambda master, beta: np.log(master.mean(0)).sum()),
        ("oc", "termination_margin", lambda master, beta: -beta.sum()),
        ("ppoc", "termination_margin", lambda master, beta: -beta.sum()),
        ("ppoc", "master_ent_coef", lambda master, beta: -(master * np.log(master)).sum()),
    ],
)
def test_regularizer_increases_its_objective(agent, setting, objective):
    def evaluate_after_step(coefficient):
        instance = make_agent({"name": agent, setting: coefficient})
        rollout, _ = Solution(instance).rollout()
        with torch.no_grad():
            target = map_leaves(lambda x: x[0], instance.compute_targets(rollout)["high"])
        instance.compute_high_loss(rollout.steps.flatten(), target)[0].backward()
        torch.optim.SGD(instance.high.parameters(), lr=0.01).step()
        return objective(*get_policy_tables(instance)[:2])

    assert evaluate_after_step(10) > evaluate_after_step(0)


@torch.no_grad()
def test_ahp_entropy_covers_the_whole_augmented_action():
    agent = make_agent("ahp")
    rollout, weights = Solution(agent).rollout()
    log_prob, entropy = agent.mdp.evaluate_policy(rollout.steps.flatten())
    assert weights @ entropy.numpy() == pytest.approx(-weights @ log_prob.numpy())
