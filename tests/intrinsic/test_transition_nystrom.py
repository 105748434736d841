import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import spearmanr

import dac
from dac.intrinsic.slow_features import compute_slow_projection
from dac.intrinsic.transition_nystrom import TransitionNystrom

HAIRPIN = "S.....\n#####.\nG.....\n"


def collect_maze_pairs(seed, count=4000):
    """Return states that cover the hairpin, and their successors after ten steps of a random action."""
    generator, envs = (
        np.random.default_rng(seed),
        dac.make_vec("point_maze-umaze", count, env_kwargs={"layout": HAIRPIN}),
    )
    envs.reset(seed=0)
    state = envs.get_state()
    state["states"] = generator.choice(envs.maze.get_floor_plan().states, count)
    state["states"][:, 2:] = generator.uniform(-5, 5, (count, 2))
    envs.set_state(state)
    actions = generator.uniform(-1, 1, (count, 2))
    return torch.tensor(state["states"]), torch.tensor([envs.step(actions)[0] for _ in range(10)][-1])


def test_eigenfunction_follows_the_corridor_and_keeps_its_sign():
    path = [(x + 0.5, 0.5) for x in range(6)] + [(5.5, 1.5)] + [(x + 0.5, 2.5) for x in range(5, -1, -1)]
    layer, correlations = TransitionNystrom(4, 1, anchors=64), []
    for seed in range(3):
        layer.fit(*collect_maze_pairs(seed), torch.ones(4000))
        values = layer(torch.tensor([(*point, 0, 0) for point in path]))[:, 0]
        correlations.append(spearmanr(values, range(len(path))).statistic)
        assert (layer(torch.tensor([(*point, 3, -3) for point in path]))[:, 0] - values).abs().max() < 0.4
    assert abs(np.mean(correlations)) > 0.99


@given(st.integers(0, 2**32 - 1))
def test_slow_features_omit_fast_constant_and_duplicate_directions(seed):
    generator = np.random.default_rng(seed)
    latent = generator.normal(size=(2000, 3))  # a position, a velocity, and a goal
    successors = latent * [1, 0, 1] + generator.normal(size=(2000, 3)) * [0.05, 1, 0]
    mixing = np.column_stack([np.linalg.qr(generator.normal(size=(3, 3))).Q * [1, 30, 0.1], [1, 0, 0], [0, 0, 0]])
    _, projection = compute_slow_projection(latent @ mixing, successors @ mixing, np.full(2000, 1 / 2000), 4)
    features = latent @ mixing @ projection
    assert abs(np.corrcoef(features[:, 0], latent[:, 0])[0, 1]) > 0.99 and features[:, 1:].std() < 1e-3


@pytest.mark.parametrize("distinct_count", [1, 2, 3])
def test_degenerate_states_give_finite_functions(distinct_count):
    states, layer = (torch.arange(30) % distinct_count).float()[:, None].repeat(1, 2), TransitionNystrom(2, 2, 16)
    layer.fit(states, states.roll(1, 0), torch.ones(30))
    assert layer(torch.tensor([[0.0, 0], [1e9, -1e9]])).isfinite().all()
