"""`dac train`: one run in this process, or a sweep through a Hydra launcher."""

import argparse
import math
import shlex

from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra.core.override_parser.types import Override, RangeSweep
from hydra.errors import HydraException
from hydra.types import RunMode

from dac.cli.compose import Composer
from dac.cli.listing import GROUP_TITLES, get_choices
from dac.cli.process import START_TIME, print_result
from dac.config.presets import PRESETS
from dac.errors import UsageError, get_first_line
from dac.run.directory import Run, dump_yaml
lazy from dac.api.training import train
lazy from dac.cli.sweep import run_sweep

MAX_JOBS = 10_000


def run_train_command(argv: list[str]) -> None:
    parser = _make_parser()
    if "--out" in argv:
        raise UsageError("train takes its directory as a setting: write out=DIRECTORY")
    arguments = parser.parse_intermixed_args(argv)
    composer = Composer(arguments.config_dir, arguments.config_name)
    overrides = composer.parse_overrides(arguments.overrides, is_sweep=True)
    check_job_count(overrides)
    hydra = composer.compose([str(override.input_line) for override in overrides]).hydra
    is_sweep = (
        arguments.multirun or hydra.mode == RunMode.MULTIRUN or hydra.runtime.choices["hydra/launcher"] != "basic"
    )
    if hydra.runtime.choices["hydra/sweeper"] != "basic":
        raise UsageError("only Hydra's basic sweeper is supported")
    if is_sweep:
        preset_arguments = [f"{key}={value}" for key, value in (hydra.sweeper.params or {}).items()]
        overrides = composer.parse_overrides(preset_arguments, is_sweep=True) + overrides
        check_job_count(overrides)
    else:
        overrides = composer.parse_overrides(arguments.overrides, is_sweep=False)
        if swept_keys := [override.key_or_group for override in overrides if override.is_sweep_override()]:
            raise UsageError(f"{swept_keys[0]} has several values: add -m to sweep them, or write a list as [a,b]")
    try:
        jobs = BasicSweeper.split_arguments(overrides, None)[0]
    except HydraException as error:
        raise UsageError(get_first_line(error)) from None

    if arguments.help:
        groups = "\n".join(f"  {group}: {', '.join(get_choices(group))}" for group in GROUP_TITLES)
        print_result(f"{parser.format_help()}\ngroups:\n{groups}\n  preset: {', '.join(PRESETS)}\n\nsettings:")
    if arguments.help or arguments.cfg == "job":
        print_result(dump_yaml(composer.build_config(jobs[0]).to_dict()).rstrip())
    elif arguments.cfg:
        composer.hydra.show_cfg(composer.config_name, jobs[0], arguments.cfg, None, arguments.resolve)
    elif arguments.info:
        composer.hydra.show_info(arguments.info, composer.config_name, jobs[0])
    elif is_sweep:
        run_sweep(composer, jobs)
    else:
        config = composer.build_config(jobs[0])  # before `train` imports torch
        print_result(_format_result(train(config, start_time=START_TIME)))


def _make_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("dac train", description="Train an agent, configured by Hydra.", add_help=False)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE")
    parser.add_argument("-h", "--help", action="store_true", help="show this, with every setting")
    parser.add_argument("-m", "--multirun", action="store_true", help="sweep over comma-separated values")
    parser.add_argument("-c", "--cfg", choices=["job", "hydra", "all"], help="print the configuration and exit")
    parser.add_argument("--resolve", action="store_true", help="with --cfg, resolve interpolations")
    parser.add_argument("-cd", "--config-dir", help="a directory of your own configuration groups")
    parser.add_argument("-cn", "--config-name", default="config", help="your own primary configuration")
    parser.add_argument("-i", "--info", nargs="?", const="all", help="print Hydra's debugging information")
    return parser


def check_job_count(overrides: list[Override]) -> None:
    """Count the jobs without expanding any range."""
    counts = {}
    for override in overrides:
        if isinstance(sweep := override.value(), RangeSweep):
            count = ((sweep.stop or 0) - (sweep.start or 0)) / sweep.step if sweep.step else math.inf
        else:
            count = len(list(override.sweep_iterator())) if override.is_discrete_sweep() else 1
        if not count > 0:
            raise UsageError(f"{str(override.input_line).lstrip('+')} has no values")
        counts[override.key_or_group] = count
    if math.prod(counts.values()) > MAX_JOBS:
        raise UsageError(f"this sweep has {math.prod(counts.values()):,.0f} jobs; the limit is {MAX_JOBS:,}")


def _format_return(value: float | None) -> str:
    return "none" if value is None else f"{value:,.1f}" if abs(value) >= 10 else f"{value:.3g}"


def _format_result(run: Run) -> str:
    summary, directory = run.summary, shlex.quote(str(run.directory))
    lines = [f"Finished {summary['steps']:,} steps in {summary['seconds']:.0f} s."]
    for index, task in enumerate(summary["tasks"]):
        name = f"{task['env']}, goal {index}" if "runs" in summary else task["env"]
        final_return, mean_return = _format_return(task["final_return"]), _format_return(task["mean_return"])
        success = "" if task.get("final_success") is None else f", final success rate {task['final_success']:.2f}"
        lines.append(f"  {name}: final return {final_return}, mean return {mean_return}{success}")
    if any(task["final_return"] is None for task in summary["tasks"]):
        lines.append("  (none: there was no counted episode in that period; raise steps, or lower num_envs)")
    if "runs" in summary:
        lines.append(f"Lengths:  dac report {directory}")
    lines += [f"Curves:   tensorboard --logdir {directory}", f"Evaluate: dac eval {directory}"]
    return "\n".join([*lines, f"Watch:    dac video {directory}"])
