"""The names of the built-in environments, available without importing a simulator."""

import gymnasium

from dac.envs.classic.maze_layout import BUILT_IN_MAPS
from dac.errors import make_unknown_name_error

_SUITE_TASKS_BY_DOMAIN = {
    "acrobot": "swingup swingup_sparse",
    "ball_in_cup": "catch",
    "cartpole": "balance balance_sparse swingup swingup_sparse two_poles three_poles",
    "cheetah": "run",
    "dog": "stand walk trot run fetch",
    "finger": "spin turn_easy turn_hard",
    "fish": "upright swim",
    "hopper": "stand hop",
    "humanoid": "stand walk run run_pure_state",
    "humanoid_CMU": "stand walk run",
    "lqr": "lqr_2_1 lqr_6_2",
    "manipulator": "bring_ball bring_peg insert_ball insert_peg",
    "pendulum": "swingup",
    "point_mass": "easy hard",
    "quadruped": "walk run escape fetch",
    "reacher": "easy hard",
    "stacker": "stack_2 stack_4",
    "swimmer": "swimmer6 swimmer15",
    "walker": "stand walk run",
}
SUITE_NAMES = [f"{domain}-{task}" for domain, tasks in _SUITE_TASKS_BY_DOMAIN.items() for task in tasks.split()]

# The DAC paper's added tasks. Each has the model, initial states and observations of its base task.
BASE_TASK_BY_ADDED_TASK = {
    "cheetah-backward": "cheetah-run",
    "fish-downleft": "fish-upright",
    "walker-squat": "walker-stand",
    "walker-backward": "walker-walk",
}
CLASSIC_ENTRY_POINTS = {
    "four_rooms": "dac.envs.classic.four_rooms:FourRooms",
    "pinball": "dac.envs.classic.pinball:Pinball",
}
MAZE_NAMES = list(BUILT_IN_MAPS)
DM_CONTROL_NAMES = [*SUITE_NAMES, *BASE_TASK_BY_ADDED_TASK]
BUILT_IN_NAMES = sorted([*DM_CONTROL_NAMES, *CLASSIC_ENTRY_POINTS, *MAZE_NAMES])


def get_gymnasium_id(name: str) -> str:
    return f"dac/{name}-v0" if name in BUILT_IN_NAMES else name


def get_short_name(name: str) -> str:
    """Return the name of a built-in environment given its Gymnasium id, and any other `name` unchanged."""
    short_name = name.removeprefix("dac/").removesuffix("-v0")
    return short_name if get_gymnasium_id(short_name) == name else name


def check_env_name(name: str) -> None:
    """Raise UsageError for an unknown name. A name of the form `module:Id` is checked when it is imported."""
    registry = gymnasium.registry
    if ":" in name or get_gymnasium_id(name) in registry or any(spec.name == name for spec in registry.values()):
        return
    raise make_unknown_name_error(
        "environment", name, [*BUILT_IN_NAMES, *(env_id for env_id in registry if not env_id.startswith("dac/"))]
    )


def register_envs() -> None:
    for name, entry_point in CLASSIC_ENTRY_POINTS.items():
        gymnasium.register(get_gymnasium_id(name), entry_point)
    for name, layout in BUILT_IN_MAPS.items():
        gymnasium.register(get_gymnasium_id(name), "dac.envs.classic.point_maze:PointMaze", kwargs={"layout": layout})
    for name in DM_CONTROL_NAMES:
        gymnasium.register(get_gymnasium_id(name), "dac.envs.mujoco.suite:make_suite_env", kwargs={"suite_task": name})
