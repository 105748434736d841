import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import dac
from dac.api import resources
from dac.api.pretrained import read_checkpoint
from dac.compilation import build, cache
from dac.compilation.function import CompiledFunction, Compiler
from dac.compilation.program import Program
from dac.networks.parameters import FlatParameters
from tests.support import (
    ROOT,
    are_equal,
    assert_identical_runs,
    assert_same_update,
    interpret_functions,
    make_config,
    make_sac_config,
    make_trainer,
    read_weights,
    run_command,
    stop_at,
    use_fixed_basis,
)


@pytest.fixture(autouse=True)
def use_empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("DAC_CACHE", str(tmp_path / "cache"))


def get_bases(run):
    return {term: saved["bases"] for term, saved in read_checkpoint(run)["trainer"]["learner"]["optimizers"].items()}


def get_library_inodes():
    return {path: path.stat().st_ino for path in Path("cache").glob("*.so")}


def test_compiled_dac_matches_eager_and_resumes_exactly_with_any_thread_count():
    settings = {"env": "cartpole-swingup", "steps": 256, "log": {"every": 64}, "intrinsic": "eigen"}
    settings["network"] = {"hidden": [184, 184]}  # wide enough for oneDNN, on the processors that use it
    settings["algo"] = {"n_epochs": 2, "learning_rate": 1e-4}
    with use_fixed_basis():
        eager, compiled = (
            dac.train(make_config(**settings)),
            dac.train(make_config(**settings, compile=True, threads=2)),
        )
    assert_same_update(make_config(**settings), compiled, eager)
    torch.testing.assert_close(get_bases(compiled), get_bases(eager), atol=1e-6, rtol=1e-3)

    compiled, inodes = dac.train(make_config(**settings, compile=True, threads=2)), get_library_inodes()
    dac.train(make_config(**settings, compile=True, out="stopped"), stop_at(128))
    resumed = dac.train(make_config(**settings, compile="auto", out="stopped"))
    assert resumed.summary["compiled"] and len(inodes) == 5 and inodes == get_library_inodes()
    assert_identical_runs(resumed, compiled)


@pytest.mark.parametrize("agent", ["flat", "ppoc", "ahp", "iopg", "oc"])
def test_traced_agent_matches_eager(agent):
    """The traced graphs are interpreted: building these too would take minutes, and test only Inductor."""
    actions = "discrete" if agent == "oc" else "box"
    settings = {"agent": {"name": "oc", "target_every": 16} if agent == "oc" else agent, "steps": 64}
    settings |= {"env_kwargs": {"actions": actions}, "algo": {"n_steps": 4, "precondition_every": 0}}
    with interpret_functions():
        compiled = dac.train(make_config(**settings, compile=True))
    assert_same_update(make_config(**settings), compiled, dac.train(make_config(**settings)))


@pytest.mark.parametrize(
    ("make", "algo"), [(make_config, {"clip_range": 0.1, "gae_lambda": 0.5}), (make_sac_config, {"tau": 0.5})]
)
def test_rates_coefficients_and_seeds_select_the_same_libraries(make, algo):
    def get_library_paths(**settings):
        with interpret_functions() as mocks:
            make_trainer(make(**settings, compile=True)).advance()
        return {program.path for program in mocks["build_libraries"].call_args.args[0]}

    algo = algo | {"learning_rate": 0.1, "gamma": 0.5, "max_grad_norm": 3, "ent_coef": {"start": 1, "end": 0}}
    agent = {"usage_coef": 1, "max_share": 0.9, "deliberation_cost": 0}
    assert get_library_paths(algo=algo, agent=agent, seed=1) == get_library_paths(algo={"ent_coef": 0.2})


def test_auto_compiles_only_long_runs():
    cpu = torch.device("cpu")
    assert not resources.should_compile(dac.Config(steps=100_000), cpu, None)
    assert resources.should_compile(dac.Config(), cpu, None)


def test_missing_compiler_falls_back_to_eager_with_one_warning(monkeypatch, caplog):
    monkeypatch.setenv("CXX", "no-such-compiler")
    monkeypatch.setattr(resources, "COMPILE_SECONDS", 0)
    assert not dac.train(make_config(compile="auto")).summary["compiled"]
    assert caplog.text.count("No C++ compiler") == 1


class Untraceable(torch.nn.Identity):
    def forward(self, x):
        return x if x.sum().item() > -1e9 else -x


def test_untraceable_network_falls_back_to_eager(monkeypatch, caplog):
    monkeypatch.setattr(resources, "COMPILE_SECONDS", 0)
    run = dac.train(make_config(compile="auto", network={"torso": Untraceable}))
    assert run.status == "finished" and not read_checkpoint(run)["execution"]["compiled"]
    assert are_equal(read_weights(run), read_weights(dac.train(make_config(network={"torso": Untraceable}))))
    assert caplog.text.count("Training eagerly") == 1
    with pytest.raises(dac.DacError, match="compiling failed"):
        dac.train(make_config(compile=True, network={"torso": Untraceable}))


def test_private_api_is_imported_only_to_compile_and_its_failure_falls_back_to_eager():
    code = (
        "import sys, dac; from tests.support import make_config; from dac.api import resources\n"
        "dac.train(make_config()); assert 'dac.compilation.torch_private' not in sys.modules\n"
        "sys.modules['dac.compilation.torch_private'] = None; resources.COMPILE_SECONDS = 0\n"
        "assert dac.train(make_config(compile='auto')).status == 'finished'"
    )
    environment = os.environ | {"PYTHONPATH": str(ROOT)}
    process = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert process.returncode == 0 and process.stderr.count("Training eagerly") == 1, process.stderr


def test_only_one_module_uses_private_torch_apis():
    markers = "torch._", "torch.utils._", "torch.fx.experimental", "torch.ops.", "._version"
    users = [
        path.name
        for path in (ROOT / "dac").rglob("*.py")
        if any(m in path.read_text().replace("torch.__", "") for m in markers)
    ]
    assert users == ["torch_private.py"]


def test_compiled_sac_matches_eager_on_any_thread_count_and_prints_no_library_warning():
    settings = {"env": "cartpole-swingup", "steps": 192, "intrinsic": "eigen", "algo": {"precondition_every": 0}}
    eager = dac.train(make_sac_config(**settings))
    Path("conf").mkdir()
    eager.config_file.copy("conf/again.yaml")
    overrides = "--config-dir conf --config-name again compile=true threads=2 out=parallel"
    status, output = run_command("train", *overrides.split())
    expected_starts = "Training in", "Compiling", "Finished", "  ", "Curves:", "Evaluate:", "Watch:"
    assert status == 0 and [line for line in output.splitlines() if not line.startswith(expected_starts)] == []
    assert_same_update(make_sac_config(**settings), "parallel", eager)
    assert_identical_runs("parallel", dac.train(make_sac_config(**settings, compile=True)))


def test_build_failure_is_reported_and_leaves_no_library(monkeypatch):
    monkeypatch.setattr(build, "_run_worker", lambda *_: 1 / 0)
    with pytest.raises(dac.DacError, match=r"compiling failed \(.*division by zero"):
        dac.train(make_config(compile=True, threads=2))
    assert not get_library_inodes()


def test_program_reads_captured_tensors_and_does_not_modify_literals():
    captured = torch.ones(2)

    def accumulate(state, unused, x):
        return [state.add_(torch.tensor([1.0, 2.0]).mul_(captured)) * x.chunk(2)[1]]

    state, x = torch.zeros(2), torch.arange(4.0)
    program = Program(accumulate, [state, x, x])
    captured.fill_(2)
    results = [program.graph_module(*program.select_inputs([state, None, x]))[0].tolist() for _ in range(2)]
    assert results == [[4, 12], [8, 24]] and state.tolist() == [4, 8]


def test_truncated_library_is_rebuilt():
    def call_compiled():
        parameters = FlatParameters(torch.nn.Linear(1, 1), {})
        function = CompiledFunction("double", lambda _, __, x: [2 * x], parameters, Compiler(True, 1))
        return function.bind()(torch.ones(3))[0].tolist(), function.runner is not None

    assert call_compiled() == ([2, 2, 2], True)
    (path,) = get_library_inodes()
    content = path.read_bytes()
    path.unlink()  # this process has mapped the original
    path.write_bytes(content[: len(content) // 2])
    assert call_compiled() == ([2, 2, 2], True) and path.stat().st_size > len(content) // 2


def test_library_path_depends_on_compiler_and_libc(monkeypatch):
    paths = {cache.get_library_path("graph")}
    monkeypatch.setattr(cache, "_get_compiler_version", lambda _: b"g++ 99")
    paths.add(cache.get_library_path("graph"))
    monkeypatch.setattr("platform.libc_ver", lambda: ("glibc", "9.9"))
    assert len(paths | {cache.get_library_path("graph")}) == 3


def test_pruning_deletes_least_recently_used_libraries_only(monkeypatch):
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 250)
    Path("cache").mkdir()
    names = ["notes.so", *(f"{index:032x}.so" for index in range(4))]
    for time, name in enumerate(names):
        Path("cache", name).write_bytes(bytes(100))
        os.utime(Path("cache", name), (time, time))
    cache.prune_cache()
    assert {path.name for path in Path("cache").iterdir()} == {"notes.so", *names[3:]}
