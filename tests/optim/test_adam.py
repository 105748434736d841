from contextlib import closing
from functools import partial
from threading import Barrier

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import nn

import dac
from dac.api.pretrained import read_checkpoint
from dac.networks.parameters import FlatParameters
from dac.optim.adam import EPSILON, MAX_PRECONDITIONED_INPUTS, PRECONDITIONED_BETAS, Adam
from dac.training.interleave import Interleaver
from tests import support
from tests.support import make_config, make_trainer, read_curve, train_in_memory


class Layer:
    """A linear map that starts at zero, with its optimiser."""

    def __init__(self, inputs, outputs, coupling=None, **settings):
        module = nn.Linear(inputs, outputs, bias=False).double()
        module.weight.data.zero_()
        self.weights, self.weight = FlatParameters(module, {"all": [module]}), module.weight.data
        self.adam = Adam(
            self.weights, "all", dac.PPO(**settings), None if coupling is None else {module.weight: coupling}
        )

    def step(self, gradient):
        self.adam.step(self.adam.state, self.weights.vectors["all"], gradient.flatten())


def make_normal_sampler(seed):
    generator = torch.Generator().manual_seed(seed)
    return lambda *shape: torch.randn(shape, generator=generator, dtype=torch.float64)


def test_adam_matches_torch_adamw():
    def make_adamw(named, lr):
        groups = [{"params": [p], "weight_decay": 0 if name == "options.spread" else 0.5} for name, p in named]
        return torch.optim.AdamW(groups, lr, eps=EPSILON)

    make_config = partial(support.make_config, agent={"policy_sharing": 0})  # no other optimiser implements it
    expected = train_in_memory(make_config(optimizer=make_adamw, algo={"weight_decay": 0})).agent.state_dict()
    for optimizer in None, lambda named, lr: torch.optim.Adam(named, lr, eps=EPSILON):
        actual = train_in_memory(make_config(optimizer=optimizer, algo={"weight_decay": 0.5, "precondition_every": 0}))
        torch.testing.assert_close(actual.agent.state_dict(), expected, atol=1e-4, rtol=1e-4)


@given(st.integers(0, 1000), st.integers(1, 6), st.integers(1, 6))
def test_fixed_basis_matches_adamw_on_rotated_weights(seed, inputs, outputs):
    sample, layer = make_normal_sampler(seed), Layer(inputs, outputs, weight_decay=0.3)
    basis = layer.adam.state.bases["weight"].vectors.copy_(torch.linalg.qr(sample(inputs, inputs)).Q)
    rotated = torch.zeros_like(layer.weight, requires_grad=True)
    expected = torch.optim.AdamW([rotated], 0.1, PRECONDITIONED_BETAS, EPSILON, weight_decay=0.3)
    layer.adam.prepare_steps(0.1)
    for gradient in sample(5, outputs, inputs):
        layer.step(gradient)
        expected.zero_grad()
        (rotated @ basis.T).backward(gradient)
        expected.step()
    torch.testing.assert_close(layer.weight, rotated @ basis.T, atol=1e-5, rtol=0)


@given(st.integers(0, 1000), st.integers(1, 4), st.integers(1, 3), st.floats(0, 0.99))
def test_coupled_steps_match_adamw_on_weights_that_are_shrunk_to_their_mean(seed, slice_count, rows, sharing):
    sample, coupling = (
        make_normal_sampler(seed),
        (1 - sharing) * torch.eye(slice_count).double() + sharing / slice_count,
    )
    layer = Layer(3, slice_count * rows, coupling, weight_decay=0.3, precondition_every=0)
    stored = torch.zeros(slice_count, rows, 3, dtype=torch.float64, requires_grad=True)
    expected = torch.optim.AdamW([stored], 0.1, eps=EPSILON, weight_decay=0.3)
    layer.adam.prepare_steps(0.1)
    for gradient in sample(5, slice_count, rows, 3):
        layer.step(gradient)
        expected.zero_grad()
        stored.lerp(stored.mean(0), sharing).backward(gradient)
        expected.step()
    torch.testing.assert_close(layer.weight, stored.lerp(stored.mean(0), sharing).flatten(0, 1), atol=1e-5, rtol=0)


def test_policy_sharing_keeps_task_options_closer_and_leaves_eigenoptions_apart():
    def measure_distances(sharing):
        config = make_config(env="cartpole-swingup", intrinsic="eigen", agent={"policy_sharing": sharing})
        changes = (
            train_in_memory(config).agent.options.net.head.weight - make_trainer(config).agent.options.net.head.weight
        )
        return (changes[0] - changes[1]).norm(), (changes[2] - changes[3]).norm()

    (eigen, task), (shared_eigen, shared_task) = map(measure_distances, (0, 0.9))
    assert shared_task < 0.2 * task and shared_eigen > 0.7 * eigen


@given(st.integers(0, 1000), st.integers(2, 6))
def test_basis_update_decorrelates_gradients_and_preserves_momentum(seed, inputs):
    sample, layer = make_normal_sampler(seed), Layer(inputs, 8)
    state, gradient = layer.adam.state, sample(8, inputs)
    layer.step(gradient)
    momentum, total = state.first_moment.view(8, inputs).clone(), state.second_moment.sum()
    layer.adam.prepare_steps(0.1)
    basis = state.bases["weight"].vectors
    products = (gradient @ basis).T @ (gradient @ basis)
    torch.testing.assert_close(products, products.diag().diag())
    torch.testing.assert_close(state.first_moment.view(8, inputs) @ basis.T, momentum)
    torch.testing.assert_close(state.second_moment.sum(), total)


@pytest.mark.parametrize("seed", range(3))
def test_preconditioning_converges_faster_on_correlated_inputs(seed):
    sample = make_normal_sampler(seed)
    inputs = sample(200, 16) * torch.logspace(0, -2, 16) @ torch.linalg.qr(sample(16, 16)).Q
    targets = inputs @ sample(16, 4)

    def compute_error(every):
        layer = Layer(16, 4, weight_decay=0, precondition_every=every)
        for _ in range(300):
            layer.adam.prepare_steps(0.03)
            layer.step((inputs @ layer.weight.T - targets).T @ inputs)
        return (inputs @ layer.weight.T - targets).square().mean()

    assert compute_error(80) < compute_error(0) / 2


@pytest.mark.parametrize("inputs", [96, 128])
def test_basis_is_independent_of_thread(inputs):
    layers, gradient, both_running = (
        [Layer(inputs, inputs) for _ in range(2)],
        make_normal_sampler(0)(inputs, inputs),
        Barrier(2),
    )
    for layer in layers:
        layer.step(gradient)

    def update_basis(layer):
        both_running.wait()
        yield layer.adam.prepare_steps(0.1)

    torch.set_num_threads(1)
    with closing(Interleaver(2)) as interleaver:
        interleaver.run_jobs(map(update_basis, layers))
    assert torch.equal(*(layer.adam.state.bases["weight"].vectors for layer in layers))


def test_wide_layer_is_not_preconditioned():
    assert not Layer(MAX_PRECONDITIONED_INPUTS + 1, 1).adam.state.bases


def test_critic_lr_scale_affects_only_the_critic():
    run = dac.train(make_config(algo={"learning_rate": 0.01, "critic_lr_scale": 3, "lr_schedule": "constant"}))
    rates = [read_curve(run, f"train/{term}/learning_rate")[-1][1] for term in ("high", "low", "critic")]
    assert rates == pytest.approx([0.01, 0.01, 0.03])


@pytest.mark.parametrize(("agent", "preconditioned"), [("flat", False), ("dac", False), ("iopg", False), ("oc", True)])
def test_a2c_is_preconditioned_only_with_a_target_network(agent, preconditioned):
    run = dac.train(dac.Config(agent=agent, algo="a2c", steps=1, num_envs=2, eval={"episodes": 0}, out="run"))
    optimizers = read_checkpoint(run)["trainer"]["learner"]["optimizers"]
    assert bool(optimizers["critic"]["bases"]) == preconditioned
