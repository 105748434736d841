"""The neural agents' loop: collect, learn, log, and move to the next task."""

import logging
import math
from contextlib import nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from dac.agents.base import Agent
from dac.compilation.function import CompiledFunction, Compiler
from dac.config.groups import Eval, Log
from dac.data.boundaries import TaskBoundaries
from dac.data.progress import INFO_PREFIX, NEURAL_COLUMNS, SUCCESS_COLUMN, EpisodeRow, EpisodeTable, Update
from dac.data.rollout import Rollout
from dac.envs.task import Task
from dac.inference.policy import NeuralPolicy
from dac.networks.heads import IntraOptionPolicies
from dac.training.collector import Collector
from dac.training.episodes import Episode, get_episode_scalars
from dac.training.evaluation_log import EvaluationLog
from dac.training.exploration import Explorer
from dac.training.off_policy import OffPolicyLearner
from dac.training.on_policy import OnPolicyLearner
from dac.training.option_figure import OptionFigure
from dac.training.option_statistics import count_option_events, get_option_scalars, summarize_options
lazy from dac.inspection.video import record_clip

MAX_VIDEO_STEPS = 1000
SB3_TAGS = {  # these scalars are also logged under Stable-Baselines3's tags, so that its runs overlay ours
    "train/low/clip_fraction": "train/clip_fraction",
    "train/policy/clip_fraction": "train/clip_fraction",
    "train/critic/explained_variance": "train/explained_variance",
    "train/low/temperature": "train/ent_coef",
}


class NeuralTrainer:
    """Implements `dac.data.progress.Trainer`. Call `start_task` or `load_state_dict` before `advance`."""

    unit = "step"

    def __init__(
        self,
        agent: Agent[Any],
        learner: OnPolicyLearner | OffPolicyLearner,
        compiler: Compiler,
        tasks: list[Task],
        task_steps: list[int],
        explorer: Explorer | None,
        log: Log,
        evaluation: Eval,
        core_count: int,
    ) -> None:
        self.agent, self.learner, self._compiler, self._tasks = agent, learner, compiler, tasks
        steps_per_env = agent.algo.rollout_length * tasks[0].action_repeat
        self._boundaries = TaskBoundaries(task_steps, agent.spec.num_envs, steps_per_env)
        self._log, self._evaluation, self._core_count = log, evaluation, core_count
        act = CompiledFunction("acting", lambda _, __, *inputs: agent.act(*inputs), learner.parameters, compiler)
        self.collector = Collector(agent, act.bind(), explorer)
        if isinstance(learner, OffPolicyLearner):  # at the solved task's scale, rare new rewards would be negligible
            learner.on_reward_change = self.collector.reward_normalizer.reset_statistics
        self.task_names, self.total = [task.name for task in tasks], self._boundaries.steps[-1]
        self.steps = 0  # those that have been learned from
        self.task_index, self._has_options = 0, bool(agent.settings.freezable_parts)
        self.columns = tuple(dict.fromkeys([*NEURAL_COLUMNS, *(INFO_PREFIX + key for key in log.info_keys)]))
        self._evaluation_log = EvaluationLog(evaluation.episodes, core_count)
        self._unlogged_episodes: list[Episode] = []
        self._figure = OptionFigure(agent.spaces, log.figure_axes)
        self._metrics: dict[str, float] = {}
        self._recent_options = np.zeros((4, agent.num_options), np.int64)
        self._final_options = np.zeros((len(tasks), *self._recent_options.shape), np.int64)

    @property
    def position(self) -> int:
        return self.steps

    @property
    def evaluations(self) -> list[EpisodeRow]:
        return self._evaluation_log.rows

    def start_task(self) -> None:
        self.collector.start_task(self._tasks[self.task_index], self._core_count, self._log.info_keys)
        if self._log.video_every:  # so that a task that cannot render is refused before it is trained on
            self._record_gif(max_steps=1)

    def advance(self) -> Update:
        """Collect one rollout, and learn from it."""
        if self._is_task_complete():
            self.task_index += 1
            self.collector.envs.close()
            self.start_task()
        previous_steps = self.steps
        with nullcontext() if previous_steps else self._compiler.trace_functions():
            rollout, episodes = self.collector.collect()
            self._metrics |= self.learner.learn(rollout, progress=previous_steps / self.total)
        self.steps = self.collector.steps
        if self._is_task_complete():
            episodes += self.collector.finish_episodes()

        self._unlogged_episodes += episodes
        option_counts = count_option_events(rollout.steps, self.agent.num_options)
        self._recent_options += option_counts
        if self.steps > self._boundaries.final_starts[self.task_index]:
            self._final_options[self.task_index] += option_counts
        scalars = self._pop_scalars() if self._is_interval_due(self._log.every, previous_steps) else {}
        if self._evaluation.episodes and self._is_interval_due(self._evaluation.every, previous_steps):
            scalars |= self._evaluation_log.evaluate_policy(*self._get_policy_and_task(), self.task_index, self.steps)
        if SUCCESS_COLUMN not in self.columns and not all(math.isnan(e.info[SUCCESS_COLUMN]) for e in episodes):
            self.columns += (SUCCESS_COLUMN,)
        images = self._draw_figure(rollout, previous_steps)
        if self._log.video_every and self._is_interval_due(self._log.video_every, previous_steps):
            images.append(("eval/video", self._record_gif(MAX_VIDEO_STEPS)))
        return Update(list(map(self._to_row, episodes)), [(self.steps, scalars)] if scalars or images else [], images)

    def select_final(self, episodes: EpisodeTable) -> tuple[NDArray[Any], NDArray[Any]]:
        return self._boundaries.select_final(episodes)

    def select_unsaved(self, episodes: EpisodeTable) -> NDArray[Any]:
        return (episodes["task"] >= self.task_index) & (episodes["step"] > self.steps)

    def _to_row(self, episode: Episode) -> EpisodeRow:
        info = (episode.info.get(column, math.nan) for column in self.columns[len(NEURAL_COLUMNS) :])
        return episode.step, self.task_index, self.task_names[self.task_index], episode.reward, episode.length, *info

    def _is_task_complete(self) -> bool:
        return self.steps >= self._boundaries.steps[self.task_index + 1]

    def _is_interval_due(self, interval: int, previous_steps: int) -> bool:
        return self.steps // interval > previous_steps // interval or self._is_task_complete()

    def _get_policy_and_task(self) -> tuple[NeuralPolicy, Task]:
        """Return the current policy, and the current task with its goal fixed."""
        task = self.collector.task
        env_kwargs = {**task.env_kwargs, **self.collector.envs.get_goal_kwargs()}
        return NeuralPolicy(self.agent, task.action_repeat, task.frame_stack), replace(task, env_kwargs=env_kwargs)

    def _draw_figure(self, rollout: Rollout, previous_steps: int) -> list[tuple[str, bytes]]:
        """Like evaluation, the figure requires more copies of the environment."""
        if not (self._has_options and self._evaluation.episodes and self._log.figure_every):
            return []
        self._figure.add_states(rollout.raw_observation)
        if not self._is_interval_due(self._log.figure_every, previous_steps):
            return []
        return [("options/figure", self._figure.render_png(*self._get_policy_and_task()))]

    def _record_gif(self, max_steps: int) -> bytes:
        clip = record_clip(*self._get_policy_and_task(), max_steps, self.agent.spec.seed, deterministic=True)
        return clip.encode_frames(".gif")

    def _pop_scalars(self) -> dict[str, float]:
        scalars = self._metrics | {"rollout/task": self.task_index, "rollout/diverged": self.collector.diverged_count}
        if episodes := self._pop_loggable_episodes():
            scalars |= get_episode_scalars(episodes)
        scalars |= {alias: scalars[tag] for tag, alias in SB3_TAGS.items() if tag in scalars}
        if isinstance(options := self.agent.options, IntraOptionPolicies) and options.has_deviation:
            scalars["train/std"] = options.get_deviation().mean().item()
        if self._has_options:
            scalars |= get_option_scalars(self._recent_options, self.collector.task.action_repeat)
        self._recent_options[:] = 0
        return scalars

    def _pop_loggable_episodes(self) -> list[Episode]:
        """Where lengths vary, return only the episodes of logging intervals in which all that started have ended."""
        episodes, tracker, num_envs = self._unlogged_episodes, self.collector.tracker, self.agent.spec.num_envs
        limit = np.inf
        if tracker.has_variable_length and not self._is_task_complete():
            limit = (self.steps - tracker.get_oldest_age() * num_envs) // self._log.every * self._log.every
        self._unlogged_episodes = [e for e in episodes if e.step - e.length * num_envs >= limit]
        return [e for e in episodes if e.step - e.length * num_envs < limit]

    def get_summary(self) -> dict[str, Any]:
        options = [summarize_options(counts, self.collector.task.action_repeat) for counts in self._final_options]
        return {"diverged": self.collector.diverged_count, "options": options if self._has_options else None}

    def state_dict(self) -> dict[str, Any]:
        task, envs = self.collector.task, self.collector.envs
        return {
            "agent": self.agent.state_dict(),
            "inherited_options": list(self.agent.spec.inherited_options),
            "learner": self.learner.state_dict(),
            "collector": self.collector.state_dict(),
            "envs": envs.get_state(),
            "env": task.name,
            "env_is_function": callable(task.env),
            "goal_kwargs": envs.get_goal_kwargs(),
            "goal_episodes": envs.classic_env.schedule.episode_count if envs.classic_env else None,
            "steps": self.steps,
            "total": self.total,
            "task": self.task_index,
            "unlogged_episodes": self._unlogged_episodes,
            "columns": self.columns,
            "evaluations": self._evaluation_log.to_array(),
            "scalars": self._metrics,
            "recent_options": self._recent_options,
            "final_options": self._final_options,
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.steps = self.collector.steps = state["steps"]
        self.task_index, self._metrics = state["task"], state["scalars"]
        self._unlogged_episodes = [Episode(*episode) for episode in state["unlogged_episodes"]]
        self.columns = tuple(dict.fromkeys([*state["columns"], *self.columns]))
        self._evaluation_log.load_array(state["evaluations"], self.task_names)
        self._recent_options[:] = state["recent_options"].numpy()
        if state["total"] == self.total:  # otherwise `steps` was raised, and the last tenth has moved
            self._final_options[:] = state["final_options"].numpy()
        self.agent.load_state_dict(state["agent"])
        self.learner.load_state_dict(state["learner"])
        self.start_task()
        self.collector.load_state_dict(state["collector"], state["envs"])
        if state["envs"] is None and self.steps:
            if classic_env := self.collector.envs.classic_env:
                classic_env.schedule.episode_count = state["goal_episodes"]
            logging.getLogger("dac").warning("The state of %s cannot be saved, so its episodes restart", state["env"])

    def close(self) -> None:
        self.learner.close()
        self.collector.envs.close()
