import os
import shutil
import subprocess
import sys
from importlib.metadata import version
from itertools import product
from pathlib import Path

import pytest
import yaml

import dac
from dac.cli.compose import Composer
from dac.cli.listing import get_choices
from dac.cli.main import main
from dac.config.agents import AgentSettings
from dac.errors import UsageError
from dac.run.directory import Run
from tests.support import COMMAND, ECHO, NEURAL_AGENTS, ROOT, TINY_OVERRIDES, run_command


def compose(*overrides, composer=None):
    composer = composer or Composer()
    return composer.build_config(
        [override.input_line for override in composer.parse_overrides(list(overrides), is_sweep=False)]
    )


INVALID_OVERRIDES = {
    "num_option=3": "unknown key 'num_option'; the closest is 'num_options'",
    "+algo.gama=0.9": "'algo.gama'; the closest is 'algo.gamma'",
    "algo.lr=0.1": "the closest is 'algo.learning_rate'",
    "intrinsic.alpha=0.3": "with intrinsic=none, unknown key",
    "algo=a2c algo.clip_range=0.1": "unknown key 'algo.clip_range'",
    "agent.high.learningrate=1": "the closest is 'agent.high.learning_rate'",
    "agent.high.gamma=0.5": "both levels share it",
    "agent.low.critic_lr_scale=5": "both levels share it",
    "env=cheeta-run": "the closest is 'cheetah-run'",
    "env=CartPol-v1": "the closest is 'CartPole-v1'",
    "env=no_module:Env-v0": "no_module",
    "env=tests.toy_envs:Eco-v0": "the closest is 'Echo-v0'",
    "env=[]": "at least one",
    "env=[cheetah-run,walker-walk]": "cannot act in both cheetah-run and walker-walk",
    "env=cheetah-run,walker-walk": "add -m",
    "env_kwargs.gravity=1": "gravity",
    f"env={ECHO} env_kwargs.actions=integers": "unsupported action space",
    f"env={ECHO} env_kwargs.observations=text": "unsupported observation space",
    "agent=dak": "unknown agent 'dak'; the closest is 'dac'",
    "experiment=transfer_cheeta": "the closest is 'transfer_cheetah'",
    "preset=papr": "the closest is 'paper'",
    "device=gpu": "unknown device 'gpu'",
    "device=cuda:99": "not available",
    "steps=0": "steps=0 is not valid",
    "steps=1.5": "steps=1.5 is not valid",
    "steps": "cannot parse",
    "steps=true": "not a boolean",
    "action_repeat=0": "action_repeat=0 is not valid",
    "experiment=four_rooms action_repeat=2": "does not use 'action_repeat'",
    "algo=sac agent=oc": "agent=oc does not support algo=sac",
    "algo=sac intrinsic=eigen intrinsic.alpha=0": "must be positive for some option",
    "algo=sac network.prior_std=2": "algo=sac does not use 'network.prior_std'",
    "algo=sac algo.n_epochs=2": "unknown key 'algo.n_epochs'",
    "algo=sac agent.high.name=ppo": "cannot be combined with algo=sac",
    "algo=sac agent.low.tau=0.5": "both levels share it",
    "algo=sac algo.buffer_size=1e11": "algo.buffer_size=100000000000",
    "algo=sac algo.buffer_size=10": "must be at least",
    "algo=sac preset=paper": "no settings for algo=sac",
    "agent.high.name=sac": "cannot be combined with algo=ppo",
    "exploration=repeat": "algo=ppo does not support exploration=repeat",
    "agent=DAC": "the closest is 'dac'",
    "-m seed=range(1000000000)": "1,000,000,000 jobs; the limit is 10,000",
    "seed=shuffle(range(1000000000))": "the limit is 10,000",
    "-m seed=range(200) num_envs=range(1,201)": "40,000 jobs",
    "-m seed=range(0)": "has no values",
    "env=four_rooms env_kwargs.first_goal=1000000000": "must be less than 100,000",
    "env=pinball env_kwargs.layout=[1]": "cannot read the layout",
    f"env_kwargs.a={'[' * 200}{']' * 200}": "nested more than 20 deep",
    "algo.gamma=1.1": "less than or equal to 1",
    "algo.learning_rate=nan": "algo.learning_rate=nan",
    "network.activation=rleu": "'relu'",
    "network=3": "group of settings",
    "network.torso=no_module:Net": "cannot import",
    "num_envs=1e9": "the memory limit is",
    "network.hidden=[1000000,1000000]": "the memory limit is",
    "out=/dev/null/run": "cannot write to",
    "init_from=nolocation": "no checkpoint",
    "agent=flat intrinsic=eigen": "agent=flat does not support intrinsic=eigen",
    "agent=ahp intrinsic=eigen": "agent=ahp",
    "experiment=four_rooms agent=iopg intrinsic=eigen": "agent=iopg",
    "intrinsic=eigen intrinsic.features=[9]": "valid indices are 0 to 4",
    "intrinsic=eigen intrinsic.laplacian=combinatorial": "must be normalized",
    "agent=oc freeze=master": "no master to freeze",
    "runs=5": "does not use 'runs'",
    "experiment=four_rooms steps=10": "does not use 'steps'",
    "agent=sarsa": "requires env=four_rooms or pinball",
    "experiment=pinball env_kwargs.layout=missing.cfg": "cannot read the layout",
    "-m device=cuda:99": "not available",
    "-m threads=1,2": "the same run",
    "-m num_envs=1,1e9": "the memory limit is",
    "-m seed=0,1 algo.gamma=0.9,2": "algo.gamma=2",
    f"-m env={ECHO} env_kwargs.observations=box,text": "unsupported observation space",
}


@pytest.mark.parametrize(("overrides", "message"), INVALID_OVERRIDES.items())
def test_invalid_input_prints_one_line_and_creates_no_files(overrides, message, capsys):
    with pytest.raises(SystemExit) as exit_info:
        main(["train", *overrides.split()])
    last = capsys.readouterr().err.splitlines()[-1]
    assert exit_info.value.code == 2 and message in last and len(last) < 200
    assert not any(Path().iterdir())


@pytest.mark.parametrize("experiment", get_choices("experiment"))
def test_experiment_composes_with_every_agent_algorithm_and_intrinsic_reward(experiment):
    composer, chosen = Composer(), f"experiment={experiment}"
    for agent, preset in product(NEURAL_AGENTS, ["default", "paper"]):
        algo = (
            ["algo=a2c"] if experiment.startswith(("explore_", "pixel_")) else []
        )  # SAC trains only two of the agents
        assert compose(chosen, *algo, f"agent={agent}", f"preset={preset}", composer=composer).agent.name == agent
    for algo, intrinsic in product(["ppo", "a2c", "sac"], get_choices("intrinsic")):
        assert (
            compose(chosen, "agent=dac", f"algo={algo}", f"intrinsic={intrinsic}", composer=composer).algo.name == algo
        )
    assert compose(chosen, "intrinsic=none", composer=composer).intrinsic.name == "none"


def test_every_registered_agent_is_a_hydra_choice():
    for name, settings_class in AgentSettings.registry.items():
        assert type(compose(f"agent={name}", "env=pinball").agent) is settings_class


def test_paper_preset_depends_on_agent_and_accepts_overrides():
    ppo, oc = compose("preset=paper", "algo.gamma=0.9"), compose("preset=paper", "agent=oc", "env=Hopper-v5")
    high, low = ppo.agent.resolve_levels(ppo.algo).values()
    assert (ppo.num_envs, low.n_steps, low.batch_size, low.n_epochs, low.gamma) == (1, 2048, 64, 5, 0.9)
    assert (high.ent_coef, low.ent_coef, ppo.network.activation) == (0.01, 0, "relu")
    assert (oc.num_envs, oc.algo.n_steps, oc.algo.ent_coef, oc.network.activation) == (4, 5, 0.01, "tanh")
    assert compose("preset=paper", "agent=flat").algo.n_epochs == 10
    with pytest.raises(UsageError, match="closest"):
        compose("preset=paper", "algo.gama=0.9")


def test_gpu_preset_depends_on_algorithm_and_accepts_overrides():
    ppo, sac = compose("preset=gpu", "num_envs=256"), compose("preset=gpu", "algo=sac", "algo.batch_size=64")
    assert (ppo.device, ppo.num_envs, ppo.algo.batch_size) == ("cuda", 256, 4096)
    assert (sac.device, sac.num_envs, sac.algo.gradient_steps, sac.algo.batch_size) == ("cuda", 128, 8, 64)
    assert compose("preset=gpu", "agent=oc").algo.batch_size is None


def test_paper_preset_disables_additions_at_both_levels():
    config = dac.paper_config(agent={"high": {"name": "a2c"}})
    for algo in config.algo, *config.agent.resolve_levels(config.algo).values():
        assert (algo.precondition_every, algo.weight_decay, algo.critic_lr_scale) == (0, 0, 1)
    assert (config.network.clipped_actions, config.network.option_value_scale, config.agent.policy_sharing) == (0, 1, 0)
    with pytest.raises(UsageError, match=r"agent\.high as a name or a dictionary"):
        dac.paper_config(agent={"high": dac.A2C()})


@pytest.mark.parametrize(
    "path",
    ["runs/seed=0", "runs/résumé", "runs/x (1)", "~/runs", "2027_01", "a,b", "it's", "1e3", "a${x}", r"a\${x}", "5%j"],
)
def test_out_is_literal(path):
    assert compose(f"out={path}").out == Path(path)


def test_number_formats_and_level_overrides():
    assert compose("steps=1e6").steps == compose("steps=1_000_000").steps == 1_000_000
    config = compose("algo.n_steps=7", "algo.learning_rate=1e-5", "agent.high.name=a2c", "agent.low.clip_range=0.3")
    high, low = config.agent.resolve_levels(config.algo).values()
    assert (high.name, high.n_steps, high.n_epochs, low.name, low.clip_range) == ("a2c", 7, 1, "ppo", 0.3)
    assert high.learning_rate == 1e-5


def test_custom_algorithm_from_config_directory():
    Path("my_algo.py").write_text(
        "import dac, dataclasses\n"
        "@dataclasses.dataclass(kw_only=True)\n"
        "class Scaled(dac.Algorithm):\n"
        "    scale: float = 1.0\n"
        "    def loss(self, batch): return -self.scale * (batch.advantage * batch.log_prob).mean()\n"
    )
    Path("mine/algo").mkdir(parents=True)
    Path("mine/algo/scaled.yaml").write_text("name: my_algo:Scaled\nscale: 2\n")
    status, output = run_command("train", "--config-dir", "mine", "algo=scaled", "steps=64", "out=run", *TINY_OVERRIDES)
    assert status == 0, output
    assert Run("run").settings["algo"]["scale"] == 2 and "tensorboard --logdir run" in output


def test_train_eval_and_list(capsys):
    main(["train", "env=[cartpole-balance,cartpole-swingup]", "steps=64", "out=run", *TINY_OVERRIDES])
    main(["eval", "run", "--episodes", "2"])
    main(["eval", "run", "--episodes", "1", "--env", "cartpole-balance", "--option", "3"])
    main(["list"])
    printed = capsys.readouterr().out
    assert all(
        s in printed for s in ("cartpole-swingup: mean return", "cartpole-balance: mean return", "transfer_fish")
    )
    with pytest.raises(SystemExit):
        main(["eval", "run", "--env", "cheetah-run"])
    assert "cannot act in cheetah-run" in capsys.readouterr().err
    main(["train", "--cfg", "job", "num_options=8"])
    assert yaml.safe_load(capsys.readouterr().out)["num_options"] == 8


def get_imported_modules(code):
    script = f"import sys, contextlib\nwith contextlib.suppress(SystemExit):\n {code}\nprint(*sys.modules)"
    return set(
        subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True).stdout.split()
    )


def test_help_and_errors_import_no_large_library():
    for arguments in ["--help"], ["train", "--help"], ["train", "sed=1"], ["list"]:
        assert not get_imported_modules(f"from dac.cli.main import main; main({arguments})") & {
            "torch",
            "mujoco",
            "matplotlib",
        }


def test_closed_stdout_is_not_an_error():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([*COMMAND, "list"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (0, b"")


def test_gymnasium_training_imports_no_simulator():
    modules = get_imported_modules("import dac; dac.train(dac.Config(env='CartPole-v1', steps=1, num_envs=2))")
    assert "torch" in modules and not modules & {"mujoco", "dm_control", "matplotlib", "hydra", "numba"}


def test_mujoco_writes_no_log_file():
    get_imported_modules("import dac; e = dac.make_vec('HalfCheetah-v5', 2); e.reset(); e.batch.qvel = 1e30; e.step(0)")
    assert not any(Path().iterdir())


def test_built_wheel_trains_outside_the_checkout():
    shutil.copytree(ROOT, "source", ignore=shutil.ignore_patterns(".*", "runs", "build", "*.egg-info", "__pycache__"))
    subprocess.run([Path(sys.executable).with_name("uv-build"), "build-wheel", Path.cwd()], cwd="source", check=True)
    shutil.unpack_archive(*Path().glob("*.whl"), "site", "zip")
    shutil.rmtree("source")
    installed = {"env": os.environ | {"PYTHONPATH": str(Path("site").absolute())}, "check": True}
    location = subprocess.check_output(
        [sys.executable, "-c", "import dac.conf as c; print(c.__file__)"], env=installed["env"]
    )
    assert Path(location.decode().strip()).is_relative_to(Path("site").absolute())
    subprocess.run(
        [*COMMAND, "train", "experiment=transfer_cheetah", "steps=64", "out=run", *TINY_OVERRIDES], **installed
    )
    assert Run("run").status == "finished" and Path("site/dac/envs/pinball_islands.cfg").exists()


def test_version_is_printed():
    assert run_command("--version") == (0, f"dac {version('dac')}\n")


def test_missing_dm_control_error_gives_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "dm_control", None)
    with pytest.raises(UsageError, match="pip install --no-deps dm_control"):
        dac.make_vec("cheetah-run")
