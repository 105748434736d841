"""The subcommands. Their imports are lazy, so that help and errors are immediate."""

import argparse
import sys
from pathlib import Path
lazy from importlib.metadata import version

lazy import torch

from dac.cli.process import command_context, print_result
from dac.errors import UsageError, make_unknown_name_error
lazy from dac.api.loading import load, restore_policy
lazy from dac.api.pretrained import read_checkpoint
lazy from dac.api.stored_tasks import restore_task
lazy from dac.cli.compose import Composer
lazy from dac.cli.listing import format_listing
lazy from dac.cli.search import run_search
lazy from dac.cli.train import run_train_command
lazy from dac.cli.yaml_parser import parse_yaml
lazy from dac.envs.task import Task
lazy from dac.inference.evaluation import evaluate_episodes
lazy from dac.inference.export import export_policy
lazy from dac.inference.policy import Policy
lazy from dac.report.inspection import write_inspection
lazy from dac.report.video import record_video
lazy from dac.report.write import write_report

OBJECTIVES = "final_return", "mean_return", "final_success", "mean_success"


def main(argv: list[str] | None = None) -> None:
    argv = sys.argv[1:] if argv is None else argv
    with command_context():
        parser, command_names = _make_parser()
        if argv and not argv[0].startswith("-") and argv[0] not in command_names:
            raise make_unknown_name_error("command", argv[0], command_names)
        if argv[:1] == ["train"]:
            run_train_command(argv[1:])
        else:
            arguments = parser.parse_args(argv or ["--help"])
            arguments.run_command(arguments)


def _make_parser() -> tuple[argparse.ArgumentParser, list[str]]:
    parser = argparse.ArgumentParser("dac", description="Hierarchical reinforcement learning.")
    parser.add_argument("--version", action="version", version=f"dac {version('dac')}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    commands.add_parser("train", help="train an agent, or a sweep of them (see dac train --help)")

    search_parser = commands.add_parser("search", help="search for the best settings, with Optuna")
    search_parser.add_argument(
        "overrides", nargs="+", metavar="KEY=VALUES", help="as for a sweep, or interval(LOW,HIGH)"
    )
    search_parser.add_argument("--trials", type=_parse_non_negative, default=20, help="in all (default: %(default)s)")
    search_parser.add_argument("--objective", choices=OBJECTIVES, default=OBJECTIVES[0], help="of the last task")
    search_parser.add_argument("--config-dir", help="a directory of your own configuration groups")
    search_parser.set_defaults(
        run_command=lambda args: print_result(
            run_search(Composer(args.config_dir), args.overrides, args.trials, args.objective)
        )
    )

    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("run", help="a run directory, or its checkpoint")
    common.add_argument("--env", help="by default, the last task that it trained on")
    common.add_argument(
        "--env-kwarg", action="append", default=[], metavar="KEY=VALUE", help="set an environment argument; repeatable"
    )
    common.add_argument("--option", type=int, help="force this option throughout")
    common.add_argument("--seed", type=_parse_non_negative, default=0)
    common.add_argument("--stochastic", action="store_true", help="sample actions instead of taking their mode")
    common.add_argument("--device", default="cpu")
    common.add_argument("--trust", action="store_true", help="import the modules that the checkpoint names")

    eval_parser = commands.add_parser("eval", parents=[common], help="print the returns of a saved agent")
    eval_parser.add_argument("--episodes", type=int, default=10)
    eval_parser.set_defaults(run_command=_run_eval)

    video_parser = commands.add_parser("video", parents=[common], help="record an episode and its active option")
    video_parser.add_argument("--out", type=Path, help="an .mp4 or .gif; by default video.mp4 in the run directory")
    video_parser.add_argument("--steps", type=_parse_non_negative, default=1000, help="at most (default: %(default)s)")
    video_parser.set_defaults(run_command=_run_video)

    inspect_parser = commands.add_parser("inspect", parents=[common], help="draw what each option does")
    inspect_parser.add_argument("--out", type=Path, metavar="DIR", help="by default, the run directory")
    inspect_parser.add_argument(
        "--axes", nargs="+", metavar="ENTRY", help="two observation entries: indices, a Dict's KEY, or KEY.INDEX"
    )
    inspect_parser.add_argument("--steps", type=int, default=500, help="of each path, at most (default: %(default)s)")
    inspect_parser.set_defaults(run_command=_run_inspect)

    export_parser = commands.add_parser("export", help="write a policy that runs without dac")
    export_parser.add_argument("run", help="a run directory, or its checkpoint")
    export_parser.add_argument("--out", type=Path, required=True, help="an .onnx or .pt2 file")
    export_parser.add_argument("--trust", action="store_true", help="import the modules that the checkpoint names")
    export_parser.set_defaults(
        run_command=lambda args: print_result(export_policy(load(args.run, trust=args.trust), args.out.expanduser()))
    )

    report_parser = commands.add_parser("report", help="write figures and tables that compare runs")
    report_parser.add_argument("directories", nargs="+", type=Path, metavar="DIR", help="searched recursively for runs")
    report_parser.add_argument("--out", type=Path, default=Path("report"), metavar="DIR")
    report_parser.add_argument(
        "--group-by", nargs="+", default=(), metavar="KEY", help="pool the runs that agree on these settings"
    )
    report_parser.set_defaults(
        run_command=lambda args: print_result(write_report(args.directories, args.out, args.group_by))
    )

    list_parser = commands.add_parser("list", help="print the environments, agents and experiments")
    list_parser.set_defaults(run_command=lambda _: print_result(format_listing()))
    return parser, list(commands.choices)


def _parse_non_negative(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a non-negative integer")
    return int(text)


def _load_policy_and_task(arguments: argparse.Namespace) -> tuple[Policy, Task]:
    overrides = {}
    for assignment in arguments.env_kwarg:
        key, separator, value = assignment.partition("=")
        if not separator:
            raise UsageError(f"--env-kwarg {assignment} is not valid: write KEY=VALUE")
        overrides[key] = parse_yaml(value, f"--env-kwarg {key}")
    checkpoint = read_checkpoint(arguments.run)
    task = restore_task(checkpoint, arguments.env, overrides, arguments.trust)
    policy = restore_policy(checkpoint, arguments.device, trust=arguments.trust)
    policy.force(arguments.option)
    return policy, task


def _run_eval(arguments: argparse.Namespace) -> None:
    torch.set_num_threads(1)
    policy, task = _load_policy_and_task(arguments)
    results = evaluate_episodes(
        policy,
        task.env,
        arguments.episodes,
        arguments.seed,
        not arguments.stochastic,
        None,
        task.env_kwargs,
        task.wrappers,
    )
    returns = results.returns
    success = "" if results.success_rate is None else f", success rate {results.success_rate:.2f}"
    details = f"std {returns.std():.2f}, min {returns.min():.2f}, max {returns.max():.2f}"
    print_result(f"{task.name}: mean return {returns.mean():.2f} over {len(returns)} episodes ({details}){success}")


def _get_run_directory(arguments: argparse.Namespace) -> Path:
    run_path = Path(arguments.run).expanduser()
    return run_path.parent if run_path.is_file() else run_path


def _run_inspect(arguments: argparse.Namespace) -> None:
    torch.set_num_threads(1)
    policy, task = _load_policy_and_task(arguments)
    options = arguments.axes, arguments.steps, arguments.seed, not arguments.stochastic
    print_result(write_inspection(policy, task, arguments.out or _get_run_directory(arguments), *options))


def _run_video(arguments: argparse.Namespace) -> None:
    output_path = arguments.out or _get_run_directory(arguments) / "video.mp4"
    policy, task = _load_policy_and_task(arguments)
    episode_return = record_video(policy, task, output_path, arguments.steps, arguments.seed, not arguments.stochastic)
    print_result(f"Wrote {output_path} (return {episode_return:.2f})")
