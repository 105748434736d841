"""Groups runs by problem (the tasks, their arguments and their length) and method (the other settings)."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

from dac.config.agents import AgentSettings
from dac.config.record import Provenance, RunRecord
from dac.config.run import Config
from dac.config.tasks import parse_tasks
from dac.envs.names import get_short_name
from dac.errors import UsageError, make_unknown_name_error
from dac.report.results import RunResults
from dac.report.statistics import Array
from dac.run.directory import Run
from dac.serialization import is_schedule

type FlatSettings = dict[str, Any]

NAME_KEYS = ("agent.name", "algo.name", "intrinsic.name")
PROBLEM_KEYS = ("env", "env_kwargs", "wrappers", "steps", "goals", "per_copy_goals")
GOAL_SEED_KEY = "env_kwargs.goal_seed"
MAX_EXPLICIT_KEYS = 2  # if more of a method's settings vary, as in an ablation, labels omit default values


@dataclass(frozen=True)
class Group:
    """The runs of one method on one problem."""

    problem: str
    method: str
    runs: list[RunResults]

    @property
    def first(self) -> RunResults:
        return self.runs[0]

    def get_scores(self, name: str, task: int) -> Array:
        """Return the score of each run that has one."""
        values = np.concatenate([run.scores[name][:, task] for run in self.runs])
        return values[~np.isnan(values)]


def group_runs(runs: Sequence[RunResults], method_keys: Sequence[str] = ()) -> list[Group]:
    """With `method_keys`, the runs of a problem that agree on those settings are one method."""
    own_runs, grouped = [run for run in runs if run.record], defaultdict(list)
    for run, labels in zip(own_runs, _label_runs(own_runs, method_keys), strict=True):
        grouped[labels].append(run)
    problems = {problem: runs[0] for (problem, _), runs in grouped.items()}
    for run in runs:
        if run.record is None:
            method = re.sub(r"(^|[-_ ]+)(seed[-_=]?)?\d+$", "", run.directory.absolute().name)
            is_named_by_parent = not method or run.tasks[0] in method
            method = run.directory.absolute().parent.name if is_named_by_parent else method
            grouped[_find_problem(run, problems), f"{method} (Stable-Baselines3)"].append(run)
    return [Group(*key, grouped[key]) for key in sorted(grouped, key=lambda key: tuple(map(get_natural_key, key)))]


def _find_problem(run: RunResults, problems: dict[str, RunResults]) -> str:
    """Return the problem of another library's `run`: the only one with its task and about its length, or a new one."""
    matches = [
        label
        for label, other in problems.items()
        if tuple(map(get_short_name, other.tasks)) == run.tasks and abs(run.budgets[0] / other.budgets[0] - 1) < 0.1
    ]
    label = matches[0] if len(matches) == 1 else f"{run.tasks[0]} (about {float(f'{run.budgets[0]:.2g}'):,.0f} steps)"
    problems.setdefault(label, run)
    return label


def _label_runs(runs: Sequence[RunResults], method_keys: Sequence[str]) -> list[tuple[str, str]]:
    """Return each run's problem and method. A method's label shows the settings that distinguish it.

    A setting that differs from its default for a whole problem, but not for all problems, is in the problem's label.
    """
    if not runs:
        return []
    file_names: dict[str, str] = {}
    settings = [_get_grouping_settings(run.record, file_names) for run in runs if run.record]
    seeds = [run.record.settings["seed"] for run in runs if run.record]
    if all(values.get(GOAL_SEED_KEY, seed) == seed for values, seed in zip(settings, seeds, strict=True)):
        for values in settings:  # the goals are then part of a run's randomness, and not of its problem
            values.pop(GOAL_SEED_KEY, None)
    known_keys = {key for values in settings for key in values}
    method_keys = [key if key in known_keys else f"{key}.name" for key in method_keys]
    if unknown := [key for key in method_keys if key not in known_keys]:
        raise make_unknown_name_error("--group-by key", unknown[0].removesuffix(".name"), known_keys)
    problems, titles = _label_problems(settings), list(map(_get_title, settings))
    details = [{k: v for k, v in s.items() if k not in NAME_KEYS and not _is_problem_key(k)} for s in settings]
    changes = [_get_non_defaults(*arguments) for arguments in zip(runs, settings, details, strict=True)]

    within_method: dict[str, set[str]] = defaultdict(set)
    for (title, _), keys in _find_varying_keys(list(zip(titles, problems, strict=True)), details).items():
        within_method[title] |= keys
    within_problem = set().union(*_find_varying_keys(problems, details, absence_counts=False).values())
    between_problems = _find_varying_keys([None] * len(runs), details, absence_counts=False)[None] - within_problem
    changes_by_problem: dict[str, FlatSettings] = defaultdict(dict)
    for problem, changed in zip(problems, changes, strict=True):
        changes_by_problem[problem] |= changed

    labels = []
    for stated, problem, title, values, changed in zip(settings, problems, titles, details, changes, strict=True):
        explicit_keys = within_method[title] if len(within_method[title]) <= MAX_EXPLICIT_KEYS else set()
        method = _format_label(title, values, explicit_keys | ((within_method[title] | within_problem) & set(changed)))
        method = ", ".join(f"{key}={stated.get(key, 'none')}" for key in method_keys) or method
        labels.append((_format_label(problem, changes_by_problem[problem], between_problems), method))
    return labels


def get_natural_key(text: str) -> list[Any]:
    """Return a sort key in which 2 precedes 16."""
    return [float(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+\.?\d*)", text))]


def _get_grouping_settings(record: RunRecord, file_names: dict[str, str]) -> FlatSettings:
    """Files with equal content get one label, which `file_names` holds by digest."""
    settings = _describe_schedules(record.get_method_identity())
    for key, file in record.provenance.files.items():
        if key != "init_from":
            settings[key] = file_names.setdefault(file["digest"], f"{Path(file['path']).name}#{file['digest'][:8]}")
    if settings.get("init_from") and "init_from" not in record.provenance.files:  # format 1 stored only the path
        with suppress(UsageError):
            settings["init_from"] = Run(settings["init_from"]).read_record().get_method_label()
    return settings


def _describe_schedules(settings: FlatSettings) -> FlatSettings:
    return {k: "{shape} from {start} to {end}".format(**v) if is_schedule(v) else v for k, v in settings.items()}


def _is_problem_key(key: str) -> bool:
    return re.split(r"[.[]", key)[0] in PROBLEM_KEYS


def _label_problems(settings: list[FlatSettings]) -> list[str]:
    titles = [" → ".join(str(task.name) for task in parse_tasks(values["env"], 1)) for values in settings]
    details = [{key: value for key, value in values.items() if _is_problem_key(key)} for values in settings]
    varying = _find_varying_keys(titles, details)
    return [_format_label(title, values, varying[title]) for title, values in zip(titles, details, strict=True)]


def _get_title(settings: FlatSettings) -> str:
    """Return the name that papers use: DAC+PPO, PPO, OC+eigen."""
    agent_name, algo_name, intrinsic_name = (settings.get(key, "") for key in NAME_KEYS)
    agent, algo = (name if ":" in name else name.upper() for name in (agent_name, algo_name))
    agent_class = AgentSettings.registry.get(agent_name, AgentSettings)
    template = agent_class.title or "{agent}+{algo}"
    if "{algo}" not in template and algo_name not in ("", agent_class.algo_defaults["name"]):
        template += "+{algo}"
    return template.format(agent=agent, algo=algo) + ("" if intrinsic_name == "none" else f"+{intrinsic_name}")


def _get_non_defaults(run: RunResults, settings: FlatSettings, details: FlatSettings) -> FlatSettings:
    names = (settings.get(key, "") for key in NAME_KEYS)
    defaults = _describe_schedules(_get_defaults(*names, run.tasks[0] if run.is_linear else None))
    return {key: value for key, value in details.items() if value != defaults.get(key)}


def _find_varying_keys(
    categories: Sequence[Any], details: list[FlatSettings], absence_counts: bool = True
) -> dict[Any, set[str]]:
    """Return, for each category, the keys whose values differ between its runs, or with `absence_counts`, presence."""
    values_by_category: dict[Any, dict[str, list[str]]] = {category: defaultdict(list) for category in categories}
    for category, values in zip(categories, details, strict=True):
        for key, value in values.items():
            values_by_category[category][key].append(repr(value))
    run_counts = Counter(categories)
    return {
        category: {
            k for k, v in values.items() if len(set(v)) > 1 or (absence_counts and len(v) < run_counts[category])
        }
        for category, values in values_by_category.items()
    }


def _format_label(title: str, details: FlatSettings, keys: set[str]) -> str:
    assignments = [f"{key}={value}" for key, value in sorted(details.items()) if key in keys]
    return f"{title} ({', '.join(assignments)})" if assignments else title


@cache
def _get_defaults(agent: str, algo: str, intrinsic: str, domain: str | None) -> FlatSettings:
    """A user's class is never imported, so its settings are compared with those of the built-in default."""
    names = {"agent": agent, "algo": algo, "intrinsic": intrinsic, "env": domain}
    try:
        config = Config.from_dict({key: name for key, name in names.items() if name and ":" not in name})
    except UsageError:  # an agent that this version does not have
        return {}
    return RunRecord(config.to_dict(), Provenance()).get_identity()
