"""The output of `dac list`."""

import textwrap
from importlib.resources import files

from dac.config.run import GROUP_CLASSES
from dac.envs.mujoco.tasks import BATCHED_TASKS
from dac.envs.names import BUILT_IN_NAMES, MAZE_NAMES

REGISTERED_GROUPS = (
    "agent",
    "algo",
    "intrinsic",
    "exploration",
)  # their choices are classes; the other groups' are YAML files
GROUP_TITLES = {
    "agent": "Agents",
    "algo": "Algorithms",
    "intrinsic": "Intrinsic rewards",
    "exploration": "Exploration",
    "experiment": "Experiments",
    "baseline": "Baselines of an experiment",
    "sweep": "Sweeps",
    "launcher": "Launchers",
}


def get_choices(group: str) -> dict[str, str]:
    """Return a group's choices, each with its class's docstring or its file's first comment."""
    if group in REGISTERED_GROUPS:
        return {name: cls.__doc__.splitlines()[0] for name, cls in sorted(GROUP_CLASSES[group].registry.items())}
    choices = {}
    for file in sorted((files("dac.conf") / group).iterdir(), key=lambda file: file.name):
        lines = file.read_text().splitlines()
        choices[file.name.removesuffix(".yaml")] = next(line[2:] for line in lines if "@package" not in line)
    return choices


def format_listing() -> str:
    environments = {
        "Environments on the batched simulator (env=NAME)": sorted(BATCHED_TASKS, key=str.lower),
        "Batched point mazes": MAZE_NAMES,
        "Other environments": [*sorted(set(BUILT_IN_NAMES) - {*BATCHED_TASKS, *MAZE_NAMES}), "and any Gymnasium id"],
    }
    sections = [
        f"{title}\n"
        + textwrap.fill(", ".join(names), 100, initial_indent="  ", subsequent_indent="  ", break_on_hyphens=False)
        for title, names in environments.items()
    ]
    for group, title in GROUP_TITLES.items():
        lines = (f"  {name:<21} {description}" for name, description in get_choices(group).items())
        sections.append("\n".join([f"{title} ({group}=NAME)", *lines]))
    return "\n\n".join(sections)
