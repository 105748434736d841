from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch

import dac
from dac.api.components import build_agent
from dac.api.device_check import check_device_update
from dac.api.resources import distribute_gpus
from dac.compilation.cuda_graph import StaticInputs, capture_cuda_graph
from dac.compilation.function import Compiler
from dac.config.presets import make_gpu_config
from dac.data.tree import map_leaves
from dac.training.on_policy import OnPolicyLearner
from tests.emulated_cuda import emulate_cuda
from tests.support import (
    ECHO,
    NEURAL_AGENTS,
    assert_identical_runs,
    assert_same_update,
    make_config,
    make_sac_config,
    make_trainer,
    read_curve,
    read_weights,
    stop_at,
    use_fixed_basis,
)


@pytest.mark.parametrize("actions", ["box", "discrete"])
@pytest.mark.parametrize("agent", NEURAL_AGENTS)
def test_acting_and_updating_run_on_meta_device(agent, actions):
    """A meta tensor has no values, and cannot be combined with a CPU tensor."""
    trainer = make_trainer(make_config(agent=agent, env_kwargs={"actions": actions}))
    rollout = map_leaves(lambda tensor: tensor.to("meta"), trainer.collector.collect()[0])
    with torch.no_grad():
        agent = build_agent(trainer.config, trainer.agent.spaces).to("meta")
        steps, targets = rollout.steps, agent.compute_targets(rollout)
    learner, generator = OnPolicyLearner(agent, None, Compiler(enabled=False, core_count=1)), torch.Generator()
    noise = agent.sample_option_noise((4,), generator), agent.sample_action_noise((4,), generator)
    assert all(output.is_meta for output in agent.act(steps.observation[0], steps.previous_option[0], *noise))
    for name, step in learner.optimization_steps.items():
        update = step.bind_data(steps, targets[name])
        assert update(torch.arange(2, device="meta"))[0].is_meta


@pytest.mark.parametrize("intrinsic", ["none", "eigen"])
@pytest.mark.parametrize("actions", ["box", "discrete"])
def test_sac_update_runs_on_meta_device(actions, intrinsic):
    trainer = make_trainer(make_sac_config(env_kwargs={"actions": actions}, intrinsic=intrinsic))
    trainer.advance()
    inputs = trainer.learner._sample_inputs(trainer.learner._generators)
    agent = build_agent(trainer.config.resolve(), trainer.agent.spaces).to("meta")
    learner = type(trainer.learner)(agent, Compiler(enabled=False, core_count=1))
    assert learner._run_update(*(tensor[0].to("meta") for tensor in inputs)).is_meta


@pytest.mark.parametrize("make_config", [make_config, make_sac_config])
def test_device_check_accepts_the_same_update_and_names_a_different_one(make_config):
    def build_faulty_trainer(config):
        is_checked = config.device == "auto"
        return make_trainer(replace(config, algo=replace(config.algo, critic_lr_scale=1.0 + is_checked)))

    check_device_update(make_config().resolve(), make_trainer)
    with pytest.raises(dac.DacError, match="'critic' differs"):
        check_device_update(make_config().resolve(), build_faulty_trainer)


def test_graph_inputs_copy_arguments_and_new_data_but_not_state():
    state, data, argument = torch.zeros(3, 2)
    inputs = StaticInputs([state, data, argument], bound_count=2)
    inputs.update([state, new_data := torch.ones(2), new_argument := torch.full((2,), 2.0)])
    assert inputs.tensors[0] is state and torch.stack(inputs.tensors)[:, 0].tolist() == [0, 1, 2] and not argument.any()
    inputs.update([state, new_data.fill_(5), new_argument.fill_(6)])
    assert torch.stack(inputs.tensors)[:, 0].tolist() == [0, 1, 6]


def test_emulated_device_rejects_what_cuda_rejects():
    with emulate_cuda():
        tensor = torch.ones(2).to("cuda") * torch.tensor(2.0)
        with pytest.raises(RuntimeError, match="both devices"):
            tensor + torch.ones(2)
        with pytest.raises(TypeError, match="NumPy"):
            tensor.numpy()
        with pytest.raises(AssertionError, match="synchronises"):
            capture_cuda_graph(lambda x: [x * x.sum().item()], [tensor], bound_count=0)


def test_each_step_transfers_one_tensor_in_each_direction():
    counts = []
    for step_count in 4, 7:
        with emulate_cuda() as device:
            trainer = make_trainer(make_config(env="cartpole-swingup", device="cuda", algo={"n_steps": step_count}))
            trainer.advance()
            device.transfers.clear()
            trainer.advance()
            counts.append(Counter(device.transfers))
    assert counts[1] - counts[0] == {"cuda": 3, "cpu": 3}


def test_local_jobs_are_spread_over_the_gpus(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    configs = [dac.Config(device=device) for device in ("cuda", "cpu", "cuda", "cuda:0", "cuda")]
    distribute_gpus(configs)
    assert [config.device for config in configs] == ["cuda:0", "cpu", "cuda:1", "cuda:0", "cuda:0"]


@pytest.mark.gpu
@pytest.mark.parametrize("compiled", [False, True])
def test_cuda_sac_update_matches_cpu_and_resumes(compiled):
    settings = {"steps": 256, "env": "cartpole-swingup", "exploration": "repeat", "algo": {"precondition_every": 0}}
    config = make_sac_config(**settings, device="cuda", compile=compiled, out="run")
    dac.train(config, stop_at(128))
    assert_same_update(make_sac_config(**settings), dac.train(config), dac.train(make_sac_config(**settings)))


@pytest.mark.gpu
@pytest.mark.parametrize("compiled", [False, True])
def test_cuda_eigenoptions_resume_exactly(compiled):
    settings = {"env": "point_maze-umaze", "intrinsic": "eigen", "device": "cuda", "compile": compiled}
    dac.train(make_sac_config(**settings, out="run"), stop_at(256))
    assert_identical_runs(dac.train(make_sac_config(**settings, out="run")), dac.train(make_sac_config(**settings)))


@pytest.mark.parametrize("change", [{"learning_rate": 1.35e-3}, {"n_epochs": 4}, {"gae_lambda": 0.8}])
def test_update_comparison_detects_a_small_change(change):
    with use_fixed_basis():
        reference, changed = dac.train(make_config(steps=128)), dac.train(make_config(steps=128, algo=change))
    with pytest.raises(AssertionError):
        assert_same_update(make_config(), changed, reference)


@pytest.mark.gpu
@pytest.mark.parametrize("compiled", [False, True])
@pytest.mark.parametrize("agent", NEURAL_AGENTS)
def test_cuda_update_matches_cpu(agent, compiled):
    settings = {"agent": {"name": "oc", "target_every": 16} if agent == "oc" else agent, "steps": 192}
    settings |= {"env": "cartpole-swingup"}
    with use_fixed_basis():
        cpu = dac.train(make_config(**settings))
        cuda = dac.train(make_config(**settings, device="cuda", compile=compiled))
    assert_same_update(make_config(**settings), cuda, cpu)


@pytest.mark.gpu
@pytest.mark.parametrize("make_config", [make_config, make_sac_config])
@pytest.mark.parametrize(
    "settings",
    [
        {"env_kwargs": {"observations": "images"}, "network": {"image_features": 8, "image_channels": [4]}},
        {"env_kwargs": {"actions": "multi"}, "algo": {"ent_coef": {"start": 0.1, "end": 0.01}}},
        {"env": "four_rooms", "env_kwargs": {"max_episode_steps": 20}, "intrinsic": "eigen"},
        {"env": [ECHO] * 2, "steps": 64, "intrinsic": "eigen"},
    ],
)
def test_cuda_graphs_match_eager_updates(make_config, settings):
    settings = {"steps": 128, "device": "cuda"} | settings
    with use_fixed_basis():
        eager, replayed = (dac.train(make_config(**settings, compile=compiled)) for compiled in (False, True))
    torch.testing.assert_close(read_weights(replayed), read_weights(eager), atol=1e-4, rtol=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize(("first", "second"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_checkpoints_move_between_devices(first, second):
    dac.train(make_config(out="run", intrinsic="eigen", device=first), stop_at(256))
    assert dac.train(make_config(out="run", intrinsic="eigen", device=second)).status == "finished"
    returns = [dac.evaluate(dac.load("run", device), ECHO) for device in (first, second)]
    assert returns[0] == pytest.approx(returns[1], 1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("algo", [{"name": "ppo", "n_steps": 4, "n_epochs": 1}, {"name": "sac", "learning_starts": 0}])
def test_gpu_preset_trains_evaluates_and_predicts(algo):
    task = {"env": "point_maze-umaze", "env_kwargs": {"max_episode_steps": 10}, "steps": 128}
    run = dac.train(make_gpu_config(**task, algo=algo, network={"hidden": [16]}))
    assert run.status == "finished" and read_curve(run, "eval/mean_reward")
    observations = np.ones((3, 4), np.float32)
    actions = [dac.load(run, device).predict(observations, deterministic=True)[0] for device in ("cpu", "cuda")]
    np.testing.assert_allclose(*actions, atol=1e-3)


@pytest.mark.gpu
def test_nystrom_layer_matches_on_cuda():
    states, cpu, cuda = torch.rand(500, 2, generator=torch.manual_seed(0)), dac.Nystrom(2, 2), dac.Nystrom(2, 2).cuda()
    cpu.fit(states)
    cuda.fit(states.cuda())
    torch.testing.assert_close(cuda(cuda.anchors).cpu(), cpu.anchor_values, atol=1e-3, rtol=1e-3)
