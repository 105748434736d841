import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from dac import Nystrom
from dac.envs.classic import four_rooms
from dac.intrinsic.spectrum import compute_eigenpairs, get_option_signs
from dac.intrinsic.transitions import TransitionGraph


def fit_layer(states, count=2, **settings):
    layer = Nystrom(states.shape[1], count, **settings)
    layer.fit(states)
    return layer


def sample_uniform(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed))


def sample_circle(count, seed):
    angles = 2 * torch.pi * sample_uniform(count, seed=seed)
    return torch.stack([angles.cos(), angles.sin()], dim=1)


def compute_correlation(a, b):
    return np.corrcoef(a, b)[0, 1]


@pytest.mark.parametrize(
    ("laplacian", "expected"),
    [("combinatorial", [0.022903, 0.027156, 0.056157]), ("normalized", [0.007007, 0.008495, 0.017414])],
)
def test_four_rooms_eigenvalues(laplacian, expected):
    assert compute_eigenpairs(four_rooms.get_adjacency_matrix(), 3, laplacian)[0] == pytest.approx(expected, abs=1e-6)


@given(st.integers(5, 40))
def test_path_graph_matches_closed_form(n):
    path, k = np.eye(n, k=1) + np.eye(n, k=-1), np.arange(1, 4)
    values, functions = compute_eigenpairs(path, 3, "combinatorial")
    assert values == pytest.approx(2 - 2 * np.cos(np.pi * k / n))
    assert abs(compute_correlation(functions[:, 0], np.cos(np.pi * (np.arange(n) + 0.5) / n))) == pytest.approx(1)
    values, functions = compute_eigenpairs(path, 3, "normalized")
    assert values == pytest.approx(1 - np.cos(np.pi * k / (n - 1)))
    assert abs(compute_correlation(functions[:, 0], np.cos(np.pi * np.arange(n) / (n - 1)))) == pytest.approx(1)


def test_each_eigenfunction_is_assigned_to_two_options():
    assert (np.array([3, 5]) @ get_option_signs(3)).tolist() == [3, -3, 5]


@given(st.integers(1, 300), st.integers(1, 12), st.sampled_from(["smooth", "grid", "clusters", "offset"]))
def test_extension_is_exact_at_anchors_and_finite_everywhere(count, size, kind):
    states = sample_uniform(count, size, seed=count)
    states = {
        "smooth": states,
        "grid": (3 * states).round(),
        "clusters": states + 500 * (states[:, :1] > 0.5),
        "offset": states + 1e3,
    }[kind]
    layer = fit_layer(states, 3, anchors=64)
    layer.fit(states.flip(0))
    used = int(layer.size)
    torch.testing.assert_close(layer(layer.anchors[:used]), layer.anchor_values[:used], atol=5e-3, rtol=0)
    assert layer(torch.tensor([[-3e38], [1e6], [3e38]]).expand(3, size)).abs().max() < 100


def test_recovers_sine_and_cosine_on_a_circle():
    unseen = sample_circle(500, seed=1)
    values = fit_layer(sample_circle(2000, seed=0))(unseen) / np.sqrt(2)
    rotation = torch.linalg.lstsq(unseen, values).solution
    torch.testing.assert_close(rotation @ rotation.T, torch.eye(2), atol=0.1, rtol=0)
    assert (unseen @ rotation - values).square().mean().sqrt() < 0.06


def test_refit_preserves_directions_with_equal_eigenvalues():
    layer, probes = fit_layer(sample_circle(300, seed=0)), sample_circle(200, seed=99)
    for seed in range(1, 6):
        before = layer(probes)
        layer.fit(sample_circle(2000, seed) * (1 + seed / 100))
        assert all(compute_correlation(old, new) > 0.95 for old, new in zip(before.T, layer(probes).T, strict=True))


def test_fits_duplicate_states_and_constant_features():
    line = torch.linspace(0, 1, 12)
    states = torch.stack([line, torch.full_like(line, 0.1)], dim=1)
    layer = fit_layer(states.repeat(50, 1))
    assert layer.size == 12 and abs(compute_correlation(layer(states)[:, 0], line)) > 0.95
    assert torch.equal(layer(states + torch.tensor([0, 5])), layer(states))


def test_spanning_tree_connects_clusters():
    states = torch.cat([sample_uniform(100, 2), sample_uniform(100, 2, seed=1) + 100])
    layer = fit_layer(states)
    assert layer.eigenvalues[0] > 1e-6
    assert abs(compute_correlation(layer(states)[:, 0], states[:, 0])) > 0.99


def test_output_is_zero_before_fit_and_state_dict_round_trips():
    fresh, layer, states = Nystrom(2, 2), fit_layer(sample_uniform(500, 2)), sample_uniform(3, 5, 2, seed=1)
    assert torch.equal(fresh(states), torch.zeros(3, 5, 2)) and fresh.compute_coverage(states[0]) == 0
    fresh.load_state_dict(layer.state_dict())
    assert torch.equal(fresh(states), layer(states))
    assert layer.compute_coverage(states[0]) == 1 and layer.compute_coverage(states[0] + 2) == 0


def test_discrete_states_use_transition_graph():
    cells, graph = torch.eye(105), TransitionGraph(105, 3, "normalized")
    graph.add_transitions(cells[:104].repeat_interleave(4, 0), cells[four_rooms.NEIGHBOURS.ravel()])
    graph.fit()
    assert graph.eigenvalues.tolist() == pytest.approx([0.007007, 0.008495, 0.017414], abs=1e-6)
    assert not graph(cells[104]).any()


@pytest.mark.parametrize("size", [2, 4, 17])
def test_first_eigenfunction_is_smooth_along_principal_axis(size):
    """The reward is a difference over one step, so a staircase would be mostly noise."""
    along, noise = sample_uniform(3000, 1), torch.randn(3000, size, generator=torch.Generator().manual_seed(1))
    states, motion = along + 0.08 * noise, 0.004 * (sample_uniform(3000, 1, seed=2) - 0.5)
    layer = fit_layer(states)
    assert abs(compute_correlation((layer(states + motion) - layer(states))[:, 0], motion[:, 0])) > 0.45


def test_spanning_tree_edge_does_not_mix_cluster_values():
    near = sample_uniform(2000, 2)
    layer = fit_layer(torch.cat([near[:100], sample_uniform(100, 2, seed=1) + 100]))
    assert layer(near)[:, 0].std() < 0.05
