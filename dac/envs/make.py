"""Creates environments from names or factories."""

import importlib
import inspect
import multiprocessing
import re
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from copy import deepcopy
from dataclasses import replace
from typing import Any, cast

import gymnasium
from gymnasium.envs import registration

from dac.envs.frame_stack import StackedVectorEnv
from dac.envs.global_generators import GlobalGenerators
from dac.envs.mujoco.tasks import BATCHED_TASKS
from dac.envs.names import (
    BUILT_IN_NAMES,
    CLASSIC_ENTRY_POINTS,
    MAZE_NAMES,
    check_env_name,
    get_gymnasium_id,
    get_short_name,
)
from dac.envs.pixels import PixelObservation, split_pixel_argument
from dac.envs.shard import EnvFactory
from dac.envs.validation import ValidatedEnv
from dac.envs.vector import ResumableVectorEnv, ShardedVectorEnv
from dac.envs.wrappers import ActionRepeat, TruncateOnDivergence, WrapperEntry, parse_wrapper
from dac.errors import UsageError, get_first_line, make_unknown_name_error
from dac.seeding import derive_seed
from dac.serialization import import_plugin, to_builtin_types
from dac.system import get_core_count
lazy from dac.envs.classic.batched_maze import BatchedMaze
lazy from dac.envs.mujoco.batched import BatchedEnv
lazy from dac.envs.mujoco.callbacks import set_callbacks

type EnvSource = str | Callable[..., gymnasium.Env[Any, Any]]

MIN_SHARD_SECONDS = 400e-6  # a shard whose step takes less time is not worth a round trip to a worker process
_MAKE_PARAMETERS = ("id", "max_episode_steps", "disable_env_checker")  # of gymnasium.make


def make_vec(
    env: EnvSource,
    num_envs: int = 1,
    threads: int | None = None,
    *,
    env_kwargs: Mapping[str, Any] | None = None,
    wrappers: Sequence[WrapperEntry] = (),
    action_repeat: int = 1,
    frame_stack: int = 1,
    seed: int = 0,
) -> ResumableVectorEnv:
    """Return a `gymnasium.vector.VectorEnv` that resets each episode in the step that ends it.

    Args:
        env: An environment's name, or a function that returns one `gymnasium.Env`.
        num_envs: The number of copies.
        threads: The maximum number of simulator threads or worker processes; by default one for each core.
        env_kwargs: The environment's arguments. Each copy gets its own deep copy of them.
        wrappers: As the setting of that name. They are applied to each copy, so the copies are not batched.
        action_repeat: The number of simulator steps for each action, whose rewards are summed.
        frame_stack: The number of actions whose observations are stacked along a new first axis, if more than 1.
        seed: Seeds what the constructors sample from global generators. `reset(seed=...)` seeds the episodes.
    """
    for name, value in ("num_envs", num_envs), ("action_repeat", action_repeat), ("frame_stack", frame_stack):
        if value < 1:
            raise UsageError(f"{name}={value} is not valid: it should be at least 1")
    envs = _make_unstacked(env, num_envs, threads or get_core_count(), env_kwargs or {}, wrappers, action_repeat, seed)
    return envs if frame_stack == 1 else StackedVectorEnv(envs, frame_stack)


def _make_unstacked(
    env: EnvSource,
    num_envs: int,
    threads: int,
    env_kwargs: Mapping[str, Any],
    wrappers: Sequence[WrapperEntry],
    action_repeat: int,
    seed: int,
) -> ResumableVectorEnv:
    short_name = get_short_name(env) if isinstance(env, str) else ""
    has_pixels, arguments = split_pixel_argument(short_name, env_kwargs)
    is_wrapped = wrappers or has_pixels
    if short_name in BATCHED_TASKS and not arguments and not is_wrapped:
        return BatchedEnv(short_name, num_envs, threads, action_repeat)
    if short_name in MAZE_NAMES and action_repeat == 1 and not is_wrapped:
        return BatchedMaze(make_env(env, env_kwargs).unwrapped, num_envs)  # type: ignore[arg-type]
    has_moving_goal = short_name in (*CLASSIC_ENTRY_POINTS, *MAZE_NAMES)

    def make_copy(index: int) -> gymnasium.Env[Any, Any]:
        render_stride = 1 if wrappers else action_repeat  # a wrapper may read the frames that the agent does not
        created = make_env(env, env_kwargs, seed, index, wrappers, render_stride)
        return created if action_repeat == 1 else ActionRepeat(created, action_repeat)

    shard_count = 1
    can_fork = sys.platform == "linux" and not multiprocessing.current_process().daemon
    if min(threads, num_envs) > 1 and can_fork and not (has_moving_goal or has_pixels):  # a fork cannot use GL
        useful_count = int(num_envs * _measure_step_seconds(make_copy) / MIN_SHARD_SECONDS)
        shard_count = max(1, min(threads, num_envs, useful_count))
    envs = ShardedVectorEnv(make_copy, num_envs, shard_count, has_state=short_name in BUILT_IN_NAMES and not wrappers)
    if has_moving_goal:
        envs.classic_env = cast(Any, envs.local_shard.envs[0].unwrapped)
        envs.set_attr("schedule", envs.classic_env.schedule)
    return envs


def make_env(
    env: EnvSource,
    env_kwargs: Mapping[str, Any],
    seed: int = 0,
    index: int = 0,
    wrappers: Sequence[WrapperEntry] = (),
    render_stride: int = 1,
) -> gymnasium.Env[Any, Any]:
    """Return the validated copy `index` of an environment. See `make_vec` and `PixelObservation`."""
    name = to_builtin_types(env)
    has_pixels, arguments = split_pixel_argument(name, env_kwargs)
    generators: AbstractContextManager[None]
    try:
        create, uses_np_random_only = (env, False) if callable(env) else _get_registered_factory(env)
        uses_np_random_only &= not wrappers
        generators = nullcontext() if uses_np_random_only else GlobalGenerators(derive_seed(seed, f"copy {index}"))
        with generators:
            created = create(**{key: _copy_argument(value) for key, value in arguments.items()})
            created = PixelObservation(created, render_stride) if has_pixels else created
            for entry in wrappers:
                created = _apply_wrapper(created, entry)
    except gymnasium.error.UnregisteredEnv:
        raise make_unknown_name_error("environment", env, gymnasium.registry) from None
    except (gymnasium.error.Error, ImportError, TypeError, SystemExit) as error:
        cause = re.split(r" was raised from|\. Environment registration", get_first_line(error))[0]
        cause = f"it called sys.exit({error.code!r})" if isinstance(error, SystemExit) else cause
        raise UsageError(f"cannot make environment '{name}': {cause}") from None
    if not isinstance(created, gymnasium.Env):
        raise UsageError(f"env must be a name, or a function that returns one gymnasium.Env; got {created!r}")
    validated = ValidatedEnv(created, name, generators)
    if hasattr(getattr(created.unwrapped, "data", None), "warning"):
        set_callbacks()
        return TruncateOnDivergence(validated)
    return validated


def _apply_wrapper(env: gymnasium.Env[Any, Any], entry: WrapperEntry) -> gymnasium.Env[Any, Any]:
    plugin, arguments = parse_wrapper(entry)
    wrapper, name = import_plugin(plugin), to_builtin_types(plugin)
    try:
        wrapped = wrapper(env, **{key: _copy_argument(value) for key, value in arguments.items()})
    except (TypeError, ValueError, LookupError, AssertionError) as error:
        raise UsageError(f"cannot apply the wrapper {name}: {get_first_line(error)}") from None
    if not isinstance(wrapped, gymnasium.Env):
        raise UsageError(f"the wrapper {name} must return a gymnasium.Env")
    return wrapped


def _get_registered_factory(name: str) -> tuple[Callable[..., gymnasium.Env[Any, Any]], bool]:
    """Return the factory of a Gymnasium id, and whether it is known to sample from `np_random` only."""
    check_env_name(name)
    module, _, env_id = get_gymnasium_id(name).rpartition(":")
    if module:
        importlib.import_module(module)
    namespace, base_name, version = registration.parse_env_id(env_id)
    version = registration.find_highest_version(namespace, base_name) if version is None else version
    spec = gymnasium.spec(registration.get_env_id(namespace, base_name, version))
    entry_point: Any = spec.entry_point
    constructor = entry_point if callable(entry_point) else registration.load_env_creator(entry_point)

    def create(**kwargs: Any) -> gymnasium.Env[Any, Any]:
        # gymnasium.make would consume these arguments. A constructor that declares one gets it through the spec.
        shadowed = {key: kwargs.pop(key) for key in _MAKE_PARAMETERS if key in kwargs}
        declared = {key: value for key, value in shadowed.items() if key in inspect.signature(constructor).parameters}
        limit = shadowed.get("max_episode_steps")
        if isinstance(limit, float) and limit.is_integer():
            limit = int(limit)
        # The passive checker is off because ValidatedEnv reports the same faults without warnings.
        return gymnasium.make(replace(spec, kwargs=spec.kwargs | declared), limit, True, **kwargs)

    return create, constructor.__module__.partition(".")[0] in ("dac", "gymnasium") and not spec.additional_wrappers


def _copy_argument(value: Any) -> Any:
    with suppress(TypeError):  # a handle, such as a lock or a socket, can only be shared
        return deepcopy(value)
    return value


def _measure_step_seconds(make_copy: EnvFactory) -> float:
    """Return the minimum duration of a few steps of a temporary copy."""
    durations = []
    with make_copy(0) as env:
        env.reset(seed=0)
        action_space = deepcopy(env.action_space)
        action_space.seed(0)
        for action in [action_space.sample() for _ in range(5)]:
            start_time = time.perf_counter()
            done = any(env.step(action)[2:4])
            durations.append(time.perf_counter() - start_time)
            if done:
                break
    return min(durations)
