"""Detects that a replay buffer's newest rewards contradict its older ones, as after a task switch."""

from collections.abc import Callable

import torch
from torch import Tensor

from dac.data.replay import ReplayBuffer, get_window

SAMPLE_SIZE = 2048  # transitions in the recent window, in each sample, and between tests
MIN_WINDOW_LENGTH = 8  # slots of each environment
OLD_SAMPLE_HALF_LIFE = 16 * SAMPLE_SIZE
PROJECTION_SIZE = 96
RIDGE = 1e-3
MIN_ERROR_RATIO = 3.0
MISFIT_THRESHOLD = 0.1
NEIGHBOUR_COUNT, MIN_BALL_COUNT, MAX_REWARDED_FRACTION = 4, 12, 0.05


def get_window_length(replay: ReplayBuffer) -> int:
    return max(MIN_WINDOW_LENGTH, SAMPLE_SIZE // len(replay.cursors))


def detect_reward_change(replay: ReplayBuffer, normalize: Callable[[Tensor], Tensor]) -> bool:
    """Compare the newest window with what precedes the window before it, in which the change may lie."""
    length, slots = get_window_length(replay), replay.slots
    if replay.get_sizes().min() < 4 * length:
        return False
    generator = torch.Generator().manual_seed(int(replay.cursors.sum()))
    old = replay.sample_indices(SAMPLE_SIZE, OLD_SAMPLE_HALF_LIFE, generator, min_age=2 * length)
    indices = torch.cat([old, replay.sample_indices(SAMPLE_SIZE, None, generator, max_age=length)])
    observations = [normalize(slots.observation[column]) for column in get_window(indices, replay.ring_size, 2).T]
    inputs = torch.cat([*observations, slots.action[indices].view(len(indices), -1)], 1)
    return have_conflict(inputs.cpu().unflatten(0, (2, -1)), slots.reward[indices].cpu().view(2, -1), generator)


def have_conflict(inputs: Tensor, rewards: Tensor, generator: torch.Generator) -> bool:
    """Return whether an older and a newer sample, `inputs` [2, count, size] and `rewards` [2, count], conflict."""
    inputs = (inputs - inputs.mean((0, 1))) / (inputs.std((0, 1)) + 1e-6)
    return _has_reward_vanished(inputs, rewards > 0) or _measure_misfit(inputs, rewards, generator) > MISFIT_THRESHOLD


def _has_reward_vanished(inputs: Tensor, is_rewarded: Tensor) -> bool:
    """Return whether the newer sample has revisited, without reward, a region that was always rewarded.

    That region is a union of balls, each of which holds a rewarded older transition and its rewarded neighbours.
    Balls are counted, not visits: an agent that rests just outside the region makes many visits to one ball.
    """
    (old_inputs, new_inputs), (was_rewarded, is_rewarded) = inputs, is_rewarded
    if was_rewarded.sum() <= 2 * is_rewarded.sum():
        return False
    distances, centres = torch.cdist(new_inputs, old_inputs).min(1)
    radii, members = torch.cdist(old_inputs[centres], old_inputs).topk(1 + NEIGHBOUR_COUNT, largest=False)
    is_revisit = was_rewarded[members].all(1) & (distances <= radii[:, -1])
    ball_count = len(centres[is_revisit].unique())
    return ball_count >= MIN_BALL_COUNT and bool(is_rewarded[is_revisit].float().mean() < MAX_REWARDED_FRACTION)


def _measure_misfit(inputs: Tensor, rewards: Tensor, generator: torch.Generator) -> float:
    """Return how far the two samples are from one reward function.

    As in Chow's test (1960), a regression on random features is fitted to each sample, and to both. The result is
    the joint fit's median squared error over the rewards' variance, or 0 unless the separate fits are much better.
    The joint fit explains new rewards in new states, the median ignores rare rewards, and noise affects all fits.
    """
    projected = inputs @ (torch.randn(inputs.shape[2], PROJECTION_SIZE, generator=generator) / inputs.shape[2] ** 0.5)
    features = torch.cat([projected.relu(), projected.neg().relu(), torch.ones_like(inputs[..., :1])], 2)
    targets = (rewards - rewards.mean())[..., None]
    grams, moments = (features.mT @ features).double(), (features.mT @ targets).double()
    ridge = RIDGE * rewards.shape[1] * torch.eye(features.shape[2])
    separate_errors, joint_errors = (
        (features @ torch.linalg.solve(gram + ridge, moment).float() - targets).square()
        for gram, moment in ((grams, moments), (grams.sum(0), moments.sum(0)))
    )
    joint_error = joint_errors.median()
    return float(joint_error / rewards.var()) if joint_error > MIN_ERROR_RATIO * separate_errors.mean() else 0.0
