"""A sweep: validates every job, launches the unfinished ones, and reports the status of each."""

import logging
import shlex
from collections import defaultdict
from contextlib import suppress
from functools import cache
from itertools import count
from pathlib import Path
from typing import NamedTuple

from dac.api.identity import describe_run, embed_layouts
from dac.cli.compose import Composer
from dac.cli.process import print_result
from dac.config.agents import Linear
from dac.config.intrinsic import Eigen
from dac.config.record import EXECUTION_KEYS, RunRecord, compute_digest
from dac.config.run import Config
from dac.errors import DacError, UsageError
from dac.files import check_writable
from dac.run.directory import Run, make_run_path, to_file_name
from dac.serialization import import_plugin
lazy from dac.api import components, pretrained, resources
lazy from dac.cli.launch import Launcher

log = logging.getLogger("dac")


class Job(NamedTuple):
    config: Config
    overrides: list[str]


def run_sweep(composer: Composer, job_overrides: list[list[str]]) -> None:
    default_root, get_stored_runs = make_run_path("sweep"), cache(_index_stored_runs)
    jobs: dict[Run, Job] = {}
    for overrides in job_overrides:
        config = composer.build_config(overrides).resolve()
        root = (config.out or default_root).expanduser()
        config.out = _find_job_directory(root, describe_run(config), get_stored_runs(root))
        first = jobs.setdefault(Run(config.out), Job(config, overrides)).config
        if any(getattr(first, key) != getattr(config, key) for key in EXECUTION_KEYS):
            raise UsageError(f"jobs that differ only in {', '.join(EXECUTION_KEYS[1:])} would be the same run")
    for run in jobs:
        check_writable(run.directory)
    remaining = {run: job for run, job in jobs.items() if _get_status(run) != "finished"}
    log.info("%d of %d jobs are left to run in %s", len(remaining), len(jobs), root)
    causes: dict[Run, str] = {}
    if remaining:
        configs = [job.config for job in remaining.values()]
        launcher = Launcher(composer, [job.overrides for job in remaining.values()], root)
        _validate_jobs(configs, is_local=not launcher.is_slurm)
        causes = dict(zip(remaining, launcher.run_jobs(configs), strict=False))
    statuses = {run: _get_status(run) for run in jobs}
    if failures := [f"  {run.directory}: {causes.get(run) or s}" for run, s in statuses.items() if s != "finished"]:
        advice = f"the same command with out={shlex.quote(str(root))} continues them"
        raise DacError("\n".join([f"{len(failures)} of {len(jobs)} jobs did not finish; {advice}", *failures]))
    print_result(f"All {len(jobs)} jobs are finished. Compare them: dac report {shlex.quote(str(root))}")


def _get_label(record: RunRecord) -> str:
    settings = record.get_defining_settings()
    choices = [settings.get(f"{group}.name", "none") for group in ("agent", "algo", "intrinsic")]
    words = ["+".join(record.env_names), *(choice for choice in choices if choice != "none")]
    return f"{to_file_name('_'.join(words))}_seed{settings['seed']}"


def _index_stored_runs(root: Path) -> dict[str, dict[Path, RunRecord]]:
    """Return the readable runs in `root` by their label, which any run with the same identity shares."""
    index: dict[str, dict[Path, RunRecord]] = defaultdict(dict)
    for path in sorted(root.glob("*/config.yaml")):
        with suppress(UsageError):
            record = Run(path.parent).read_record()
            index[_get_label(record)][path.parent] = record
    return index


def _find_job_directory(root: Path, record: RunRecord, stored_runs: dict[str, dict[Path, RunRecord]]) -> Path:
    """Return the directory of the stored run with this identity, whatever its name, or else a new one."""
    label = _get_label(record)
    candidates = stored_runs[label]
    name = f"{label}_{compute_digest(record.get_identity())}"
    for directory in sorted(candidates, key=lambda directory: directory.name != name):
        stored = candidates[directory]
        if not stored.provenance.extensions and not stored.find_differences(record)[0]:
            return directory
    names = (f"{name}_{number}" if number > 1 else name for number in count(1))
    return next(root / name for name in names if root / name not in candidates)


def _get_status(run: Run) -> str:
    try:
        return run.status
    except UsageError as error:
        return str(error)


def _validate_jobs(configs: list[Config], is_local: bool) -> None:
    """Create each distinct environment. A cluster job's device and memory are checked on its own node."""
    spaces_by_env = {}
    for config in configs:
        is_new = not Run(config.out or "").checkpoint_file.exists()
        key = repr((config.env, config.env_kwargs, config.wrappers, config.frame_stack))
        if key not in spaces_by_env:
            spaces_by_env[key] = components.get_common_spaces(components.build_tasks(embed_layouts(config)))
        source = pretrained.read_pretrained(config.init_from) if config.init_from is not None and is_new else None
        spaces = components.get_agent_spaces(config, spaces_by_env[key], source)
        if is_local and not isinstance(config.agent, Linear):
            resources.select_device(config.device)
            resources.check_training_memory(config, spaces)
        if isinstance(config.intrinsic, Eigen):
            config.intrinsic.get_feature_indices(spaces)
        for plugin in filter(None, (config.optimizer, config.network.torso)):
            import_plugin(plugin)
        if source is not None and config.init_from is not None:
            agent = components.build_agent(config, spaces, pretrained.get_option_groups(source))
            pretrained.load_pretrained(agent, source, config.init_from)
