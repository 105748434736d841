"""The report's numbers against a worked example."""

import csv
import json
import shutil
from pathlib import Path

import imageio.v3 as imageio
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ImageColor
from scipy import stats

import dac
from dac.api.identity import describe_run
from dac.report import statistics
from dac.report.discovery import find_runs
from dac.report.groups import group_runs
from dac.report.results import BIN_COUNT
from dac.report.write import write_report
from dac.run.directory import Run
from dac.style import get_color
from tests.support import RESAVERS, make_config, run_command


def write_run(name, final, status="finished", shares=(0.25, 0.75), **settings):
    """A run of 1,000 steps with two episodes: 0 in the middle, and `final` at the end."""
    config, run = dac.Config(**{"env": "a-v0", "steps": 1000, "num_envs": 1} | settings), Run(f"runs/{name}")
    run.directory.mkdir(parents=True)
    run.write_record(describe_run(config))
    with run.episodes_file.open("w") as file:
        rows = [(500, 0, config.env, 0, 9), *([(config.steps, 0, config.env, final, 9)] if final is not None else [])]
        csv.writer(file).writerows([("step", "task", "env", "return", "length"), *rows])
    task = {"env": config.env, "final_return": final, "mean_return": (final or 0) / 2, "episodes": len(rows)}
    run.write_summary({"status": status, "seconds": 1, "tasks": [task], "options": [{"share": shares, "duration": 5}]})
    return run


def read_table(name):
    return list(csv.DictReader(Path("report", f"{name}.csv").open()))


def run_report():
    return write_report([Path("runs")], Path("report"))


def test_tables_match_worked_example():
    for seed, final in enumerate([10, 20, 60]):
        write_run(f"a{seed}", final, seed=seed, shares=[(0.1, 0.9), (0.7, 0.3), (0.5, 0.5)][seed])
        write_run(f"b{seed}", 100 + final, seed=seed, env="b-v0")
    write_run("wide", 7, num_options=8)
    write_run("no-episode", None, seed=3)
    write_run("failed", 0, "failed", seed=4)
    write_run("running", 0, "running", seed=5)
    write_run("broken", 0, seed=6).summary_file.write_text("{")
    write_run("garbled", 0, seed=7).episodes_file.write_text("step\n1,2,x,y,z\n")
    shutil.copytree("runs/a0", "runs/copy")
    printed = run_report()

    assert [(row["n"], row["seconds"]) for row in read_table("time")] == [("4", "1.0"), ("1", "1.0"), ("3", "1.0")]
    four, eight, other = read_table("returns")
    assert [(row["problem"], row["method"], row["n"]) for row in (four, eight, other)] == [
        ("a-v0", "DAC+PPO (num_options=4)", "4"),
        ("a-v0", "DAC+PPO (num_options=8)", "1"),
        ("b-v0", "DAC+PPO (num_options=4)", "3"),
    ]
    # The run without a final episode counts with its last one, 0. With 3 degrees of freedom, t is 3.182.
    interval = [float(four[f"final_return{end}"]) for end in ("", "_low", "_high")]
    assert interval == pytest.approx([22.5, -19.35, 64.35], abs=0.01) and "Incomplete runs/no-episode" in printed
    assert (eight["final_return"], eight["final_return_low"]) == ("7.0", "")
    # a-v0 is scaled by 60 and b-v0 by 160. The middle half is 1/3, 11/16 and 3/4, with weights of 3, 4 and 4 in 24,
    # and a score of 1 with the remaining weight.
    assert float(read_table("iqm")[0]["iqm_final_return"]) == pytest.approx((3 / 3 + 4 * 11 / 16 + 4 * 3 / 4 + 1) / 12)
    assert float(read_table("options")[0]["largest_share"]) == pytest.approx((0.9 + 0.7 + 0.5 + 0.75) / 4)
    assert all(f"Left out runs/{name}" in printed for name in ("failed", "running", "broken", "garbled", "copy"))
    assert "22.5 [-19.3, 64.3]" in printed and "22.5 [-19.3, 64.3]" in Path("report/returns.md").read_text()
    assert all(
        Path("report", f"{name}.{kind}").stat().st_size for name in ("curves", "options") for kind in ("png", "pdf")
    )

    curve = find_runs([Path("runs/a2")])[0][0].curves["return"][0, 0]
    assert {i: value for i, value in enumerate(curve) if value == value} == {BIN_COUNT // 2 - 1: 0, BIN_COUNT - 1: 60}


def test_overview_has_one_column_per_problem():
    for seed, final in enumerate([10, 30]):
        run = write_run(f"pair{seed}", 0, seed=seed, env=["a-v0", "b_c-v0"])
        first = {"env": "a-v0", "final_return": 500, "mean_return": 500}
        last = {"env": "b_c-v0", "final_return": final, "mean_return": 2}
        rows = f"1000,0,a,500,9\n1500,1,b,{4 - final},9\n2000,1,b,{final},9\n"
        run.episodes_file.write_text(f"step,task,env,return,length\n{rows}")
        run.write_summary({"status": "finished", "seconds": 3, "tasks": [first, last]})
    write_run("single", 70, env="d|e")
    write_run("flat", 90, env="d|e", agent="flat")
    run_report()
    lines = Path("report/overview.md").read_text().splitlines()
    headers, _, *rows = ([cell.strip() for cell in line[1:-1].split(" | ")] for line in lines)
    assert headers == ["measure", "method", "n", "a-v0 → b_c-v0", r"d\|e"]
    assert rows == [
        ["final return", "DAC+PPO", "1 to 2", "20.0 [-107.1, 147.1]", "70.0"],
        ["final return", "PPO", "1", "", "90.0"],
        ["mean return", "DAC+PPO", "1 to 2", "2.00 [2.00, 2.00]", "35.0"],
        ["mean return", "PPO", "1", "", "45.0"],
        ["seconds", "DAC+PPO", "1 to 2", "3.00 [3.00, 3.00]", "1.00"],
        ["seconds", "PPO", "1", "", "1.00"],
    ]
    assert r"a-v0 {\textrightarrow} b\_c-v0" in Path("report/overview.tex").read_text()
    write_report([Path("runs/single")], Path("report"))
    assert not list(Path("report").glob("overview.*"))


@given(st.lists(st.lists(st.floats(-1e3, 1e3), min_size=4, max_size=4), min_size=1, max_size=5))
def test_interquartile_mean_matches_scipy_trim_mean(tasks):
    assert statistics.estimate_interquartile_mean(tasks).value == pytest.approx(
        stats.trim_mean(np.ravel(tasks), 0.25), abs=1e-6
    )


def test_mean_interval_matches_scipy_t_interval():
    values = np.random.default_rng(1).exponential(size=30)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    assert statistics.estimate_mean(values)[1:] == pytest.approx(expected)


@pytest.mark.parametrize(("goal_seeds", "run_counts"), [((0, 1, 2), [3]), ((0, 0, 0), [3]), ((0, 0, 2), [2, 1])])
def test_goal_seed_that_follows_the_seed_is_not_part_of_the_problem(goal_seeds, run_counts):
    for seed, goal_seed in enumerate(goal_seeds):
        write_run(seed, 1, seed=seed, env_kwargs={"goal_seed": goal_seed})
    assert [len(group.runs) for group in group_runs(find_runs([Path("runs")])[0])] == run_counts


def test_labels_contain_only_differing_settings():
    write_run("a", 1, device="cpu", threads=1)
    write_run("b", 1, seed=1)
    write_run("c", 1, algo="a2c")
    write_run("d", 1, agent="flat", algo={"gamma": 0.9})
    write_run("e", 1, agent="oc", intrinsic="eigen")
    write_run("f", 1, steps=2000)
    write_run("g", 1, env="b-v0", num_options=8)
    groups = group_runs(find_runs([Path("runs")])[0])
    assert [(group.problem, group.method, len(group.runs)) for group in groups] == [
        ("a-v0 (steps=1000)", "DAC+A2C", 1),
        ("a-v0 (steps=1000)", "DAC+PPO", 2),
        ("a-v0 (steps=1000)", "OC+eigen", 1),
        ("a-v0 (steps=1000)", "PPO (algo.gamma=0.9)", 1),
        ("a-v0 (steps=2000)", "DAC+PPO", 1),
        ("b-v0 (num_options=8)", "DAC+PPO", 1),
    ]


def test_ablation_labels_omit_defaults():
    changes = [{}, {"gamma": 0.9}, {"ent_coef": 0.5}, {"n_epochs": 1}]
    for number, change in enumerate(changes):
        write_run(number, 1, algo=change)
    assert {group.method for group in group_runs(find_runs([Path("runs")])[0])} == {
        "DAC+PPO",
        "DAC+PPO (algo.gamma=0.9)",
        "DAC+PPO (algo.ent_coef=0.5)",
        "DAC+PPO (algo.n_epochs=1)",
    }


def test_labels_are_escaped():
    write_run("a", -5, env=r"=1+1,$\x_{&}%|<b>")
    run_report()
    assert (
        read_table("returns")[0]["problem"] == r"'=1+1,$\x_{&}%|<b>"
        and read_table("returns")[0]["final_return"] == "-5.0"
    )
    assert r"=1+1,\${\textbackslash}x\_\{\&\}\%\textbar{}" in Path("report/returns.tex").read_text()
    assert r"\|\<b\>" in Path("report/returns.md").read_text()


def test_each_linear_run_is_a_sample():
    settings = {"env": "four_rooms", "agent": "linear_oc", "goals": 2, "env_kwargs": {"episodes_per_goal": 50}}
    run = dac.train(dac.Config(**settings, runs=3, out="runs/a"))
    run_report()
    lengths = [int(row["length"]) for row in csv.DictReader(run.episodes_file.open()) if row["task"] == "1"]
    row = read_table("returns")[1]
    assert row["n"] == "3" and float(row["mean_length"]) == pytest.approx(np.mean(lengths))
    assert float(row["final_return"]) == pytest.approx(
        json.loads(run.summary_file.read_text())["tasks"][1]["final_return"]
    )


@pytest.mark.parametrize("name", ["clip.gif", "clip.mp4"])
def test_video_shows_active_option(name):
    dac.train(make_config(env="pinball", steps=64, out="run"))
    status, output = run_command("video", "run", "--out", name, "--steps", "12", "--option", "1", "--stochastic")
    assert status == 0, output
    frames = imageio.imread(name, index=None)
    assert len(frames) == 12
    np.testing.assert_allclose(frames[0, -5, 200, :3], ImageColor.getrgb(get_color(1)), atol=8)


def test_video_without_gl_names_package_to_install():
    dac.train(make_config(env="cartpole-balance", steps=64, out="run"))
    status, output = run_command("video", "run", env={"PYOPENGL_PLATFORM": "unavailable"})
    assert status == 2 and "libosmesa6" in output


def test_iqm_is_normalized_by_each_tasks_scale():
    def get_iqm(swimmer_return):
        shutil.rmtree("runs", ignore_errors=True)
        for env, final in ("Swimmer-v5", swimmer_return), ("Hopper-v5", 1205), ("cheetah-run", 900):
            write_run(env, final, env=env)
        run_report()
        return float(read_table("iqm")[0]["iqm_final_return"])

    # The middle half of three scores gives the median a weight of 4, and the others 1.
    assert (get_iqm(0), get_iqm(282)) == pytest.approx(((0 + 4 * 0.5 + 0.9) / 6, (0.5 + 4 * 0.9 + 1) / 6))


def test_linear_job_that_is_a_prefix_of_another_is_not_counted():
    for runs in 2, 4:
        dac.train(
            dac.Config(
                env="four_rooms", agent="sarsa", env_kwargs={"episodes_per_goal": 5}, runs=runs, out=f"runs/{runs}"
            )
        )
    assert "Left out runs/2" in run_report() and read_table("returns")[0]["n"] == "4"


def test_seeds_with_their_own_pretrained_runs_are_one_method():
    for seed, gamma in (0, 0.9), (1, 0.9), (2, 0.9), (3, 0.5):
        source = dac.train(make_config(seed=seed, steps=64, algo={"gamma": gamma}, out=f"sources/{seed}"))
        dac.train(make_config(seed=seed, init_from=source.directory, out=f"runs/{seed}"))
    run_report()
    assert sorted(row["n"] for row in read_table("returns")) == ["1", "3"]


def test_extended_run_is_not_pooled_with_fresh_ones():
    for out, seed, steps in ("runs/a", 0, 256), ("runs/a", 0, 512), ("runs/b", 1, 512):
        dac.train(make_config(out=out, seed=seed, steps=steps))
    run_report()
    assert [row["method"] for row in read_table("returns")] == ["DAC+PPO", "DAC+PPO (extensions=[[256, 256]])"]


@pytest.mark.parametrize("resave", RESAVERS.values(), ids=RESAVERS)
def test_resaved_episode_file_gives_the_summarys_returns(resave):
    run = dac.train(make_config(env="Hopper-v5", steps=1024, out="runs/a"))
    run.episodes_file.write_bytes(resave(run.episodes_file.read_text()))
    assert "Left out" not in run_report()
    for name in "final_return", "mean_return":
        assert float(read_table("returns")[0][name]) == pytest.approx(run.summary["tasks"][0][name])


def test_truncated_episode_file_is_left_out_even_if_its_mean_is_unchanged():
    write_run("other", 1)
    run = dac.train(make_config(env="tests.toy_envs:Counter-v0", out="runs/a"))
    run.episodes_file.write_text("".join(run.episodes_file.read_text().splitlines(keepends=True)[:-1]))
    assert "Left out runs/a" in run_report()


def test_diverged_episodes_are_reported():
    run = write_run("a", 1)
    run.write_summary(run.summary | {"diverged": 3})
    write_run("b", 1, seed=1)
    assert "diverged" in run_report()
    assert [(row["n"], row["affected_runs"], row["diverged_episodes"]) for row in read_table("diverged")] == [
        ("2", "1", "3")
    ]


def test_neural_four_rooms_report_shows_episode_length():
    run = dac.train(make_config(env="four_rooms", steps=4096, out="runs/a"))
    run_report()
    lengths = [int(row["length"]) for row in csv.DictReader(run.episodes_file.open())]
    assert float(read_table("returns")[0]["mean_length"]) == pytest.approx(np.mean(lengths))
    assert np.nanmax(find_runs([Path("runs")])[0][0].curves["return"]) > 1


def test_report_deletes_only_its_own_stale_files(monkeypatch):
    Path("report").mkdir()
    for name in "iqm.tex", "returns.md", "curves2.png":
        Path("report", name).write_text("mine")
    write_run("a", 1, agent="flat")
    write_run("b", 1, env="b-v0")
    monkeypatch.setattr("dac.report.write.MAX_PANELS", 1)
    run_report()
    assert Path("report/curves1.png").exists()
    shutil.rmtree("runs/b")
    Path("report/time.md").write_text("mine")
    run_report()
    user_files = {path.name for path in Path("report").iterdir() if path.read_bytes() == b"mine"}
    assert user_files == {"iqm.tex", "returns.md.bak", "curves2.png", "time.md.bak"}
    assert not list(Path("report").glob("curves1.*")) and len(list(Path("report").glob("*.bak*"))) == 2


def test_non_ascii_label_is_escaped_for_latex_and_missing_glyph_is_reported(recwarn):
    write_run("a", 1, env="α≤β中\U00013441\U00016a70")  # noqa: RUF001
    printed, latex = run_report(), Path("report/returns.tex").read_text()
    assert latex.isascii() and r"\ensuremath{\alpha}\ensuremath{\leq}\ensuremath{\beta}" in latex
    assert "No installed font has" in printed and "\U00016a70" in printed.split("No installed")[1] and not recwarn


def write_monitor_run(directory, env_id, final):
    """Two environments whose episodes interleave: 1,000 steps, of which the last episode returns `final`."""
    Path(directory).mkdir(parents=True)
    for index, rows in enumerate(["0,450,1,False\r\n1,50,5,True", f"2,400,1,False\r\n{final},100,9,True"]):
        header = json.dumps({"t_start": 100.0 + index, "env_id": env_id})
        Path(directory, f"{index}.monitor.csv").write_text(f"#{header}\nr,l,t,is_success\r\n{rows}\r\n")


def test_monitor_directories_are_another_method_on_the_same_problems():
    for seed in range(2):
        write_run(f"a{seed}", 10 + seed, seed=seed)
        write_run(f"b{seed}", 20, seed=seed, env="cheetah-run")
        write_monitor_run(f"runs/logs/ppo/a-v0_{seed}", "a-v0", 11 + 2 * seed)
        write_monitor_run(f"runs/cheetah/ppo_seed{seed}", "dm_control/cheetah-run-v0", 5)
    Path("runs/garbled").mkdir()
    Path("runs/garbled/monitor.csv").write_text("r,l,t\n")
    assert "does not start with Monitor's header" in run_report()
    assert [(row["problem"], row["method"], row["n"], row["final_return"]) for row in read_table("returns")] == [
        ("a-v0", "DAC+PPO", "2", "10.5"),
        ("a-v0", "ppo (Stable-Baselines3)", "2", "12.0"),
        ("cheetah-run", "DAC+PPO", "2", "20.0"),
        ("cheetah-run", "ppo (Stable-Baselines3)", "2", "5.0"),
    ]
    assert {row["mean_success"] for row in read_table("success")} == {"0.5"}
    write_monitor_run("alone/td3", "a-v0", 1)
    write_monitor_run("alone/td3_1", None, 1)
    printed = write_report([Path("alone")], Path("other"))
    assert "td3 (Stable-Baselines3)" in printed and "name no environment" in printed
    (row,) = read_table("improvement")  # one tie among four pairs on a-v0, and only wins on cheetah-run
    assert float(row["probability"]) == pytest.approx((1 / 8 + 1) / 2) and Path("report/aggregate.pdf").exists()


def test_group_by_pools_the_other_settings():
    for index, (agent, count) in enumerate([("dac", 2), ("dac", 8), ("ahp", 2)]):
        write_run(str(index), index, agent=agent, num_options=count)
    write_report([Path("runs")], Path("report"), ["agent"])
    assert [(row["method"], row["n"]) for row in read_table("returns")] == [
        ("agent.name=ahp", "1"),
        ("agent.name=dac", "2"),
    ]
    write_run("scheduled", 0, algo={"ent_coef": {"start": 0.5, "end": 0}})
    assert "algo.ent_coef=linear from 0.5 to 0.0" in write_report([Path("runs")], Path("report"), ["algo.ent_coef"])
    with pytest.raises(dac.DacError, match="num_options"):
        write_report([Path("runs")], Path("report"), ["num_option"])
