"""`dac search`: a hyperparameter search with Optuna. Hydra's own sweeper for it requires Optuna 2."""

import logging
import shlex
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from statistics import fmean
from typing import Any

from hydra.core.override_parser.types import IntervalSweep, Override
lazy import optuna
lazy from optuna.storages.journal import JournalFileBackend

from dac.api.training import train
from dac.cli.compose import Composer
from dac.cli.train import check_job_count
from dac.errors import NonFiniteError, UsageError
from dac.files import check_writable
from dac.run.directory import Run

STUDY_FILE_NAME = "search.journal"


def run_search(composer: Composer, arguments: list[str], trial_count: int, objective: str) -> str:
    """Run trials until `trial_count` have ended, and return the best one's description.

    Args:
        composer: Builds each run's settings.
        arguments: Overrides. Those with several values are searched, except that each trial runs every `seed`.
        trial_count: The total, including the trials of earlier attempts.
        objective: The key in the last task's summary whose mean over seeds is maximised.
    """
    if not find_spec("optuna"):
        raise UsageError("dac search requires Optuna: pip install optuna")
    overrides = {o.key_or_group: o for o in composer.parse_overrides(arguments, is_sweep=True)}
    for override in overrides.values():
        check_job_count([override])
    seeds = _expand_override(overrides.pop("seed")) if "seed" in overrides else ["++seed=0"]
    searched = {key: override for key, override in overrides.items() if override.is_sweep_override()}
    fixed = [str(override.input_line) for key, override in overrides.items() if key not in searched]
    if not searched or "out" not in overrides:
        raise UsageError("dac search requires out=DIRECTORY, and a setting with several values or interval(LOW,HIGH)")
    distributions = {key: _make_distribution(override) for key, override in searched.items()}

    def format_overrides(values: dict[str, Any]) -> list[str]:
        return [f"{searched[key].get_key_element()}={value}" for key, value in values.items()]

    example = {key: d.choices[0] if hasattr(d, "choices") else d.low for key, d in distributions.items()}
    root = Path(composer.build_config([*fixed, *format_overrides(example)]).out or "").expanduser()
    check_writable(root)
    with Run(root).lock():
        study = _open_study(root, [objective, *sorted(a for a in arguments if not a.startswith("out="))])
        while len(study.get_trials(states=_get_ended_states())) < trial_count:
            study.sampler = optuna.samplers.TPESampler(seed=len(study.trials))  # so that a restart changes no sample
            if not study.get_trials(states=[optuna.trial.TrialState.RUNNING]):
                study.ask(distributions)
            trial = study.trials[-1]
            if trial.params.keys() != distributions.keys():  # the search was killed while it sampled them
                study.tell(trial.number, state=optuna.trial.TrialState.FAIL)
                continue
            job_overrides = [[*fixed, *format_overrides(trial.params), seed] for seed in seeds]
            score = _score_trial(composer, job_overrides, root / f"trial{trial.number}", objective)
            study.tell(trial.number, score, state=optuna.trial.TrialState.PRUNED if score is None else None)
    if not study.get_trials(states=[optuna.trial.TrialState.COMPLETE]):
        raise UsageError(f"no trial in {root} has a finite {objective}")
    best = shlex.join(override.lstrip("+") for override in format_overrides(study.best_params))
    return f"Best {objective}: {study.best_value:.4g}, in trial {study.best_trial.number}, with {best}"


def _get_ended_states() -> list[Any]:
    return [optuna.trial.TrialState.COMPLETE, optuna.trial.TrialState.PRUNED]


def _expand_override(override: Override) -> list[str]:
    if not override.is_discrete_sweep():
        return [str(override.input_line)]
    return [f"{override.get_key_element()}={value}" for value in override.sweep_string_iterator()]


def _make_distribution(override: Override) -> Any:
    if not isinstance(sweep := override.value(), IntervalSweep):
        return optuna.distributions.CategoricalDistribution(list(override.sweep_string_iterator()))
    is_integer = isinstance(sweep.start, int) and isinstance(sweep.end, int)
    distribution: Any = optuna.distributions.IntDistribution if is_integer else optuna.distributions.FloatDistribution
    try:
        return distribution(sweep.start, sweep.end, log="log" in sweep.tags)
    except ValueError as error:
        raise UsageError(f"{override.key_or_group} has an invalid interval: {error}") from None


def _open_study(root: Path, definition: list[str]) -> Any:
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    backend = JournalFileBackend(str(root / STUDY_FILE_NAME))
    storage = optuna.storages.JournalStorage(backend)
    study = optuna.create_study(storage=storage, study_name="dac", direction="maximize", load_if_exists=True)
    if (stored := study.user_attrs.get("definition", definition)) != definition:
        raise UsageError(f"{root} holds another search, {shlex.join(stored)}: choose another out")
    study.set_user_attr("definition", definition)
    return study


def _score_trial(composer: Composer, job_overrides: list[list[str]], path_prefix: Path, objective: str) -> float | None:
    """Return the mean score of the jobs, or None if any has none."""
    try:
        configs = list(map(composer.build_config, job_overrides))
    except UsageError as error:  # this combination is invalid, and others may be valid
        logging.getLogger("dac").warning("%s has no score: %s", path_prefix.name, error)
        return None
    scores = [
        _compute_score(replace(config, out=Path(f"{path_prefix}_seed{config.seed}")), objective) for config in configs
    ]
    return None if None in scores else fmean(scores)


def _compute_score(config: Any, objective: str) -> Any:
    """Return None for a run that diverges, or that has no episode to score."""
    try:
        summary = train(config).summary["tasks"][-1]
    except NonFiniteError:
        return None
    if objective not in summary:
        raise UsageError(f"{summary['env']} reports no success, so --objective cannot be {objective}")
    return summary[objective]
