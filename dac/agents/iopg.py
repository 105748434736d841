"""The inferred option policy gradient (Smith, van Hoof & Pineau 2018): options as latent variables."""

from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid

from dac.agents.base import AgentSpec
from dac.agents.hierarchical import OptionAgent
from dac.agents.mdp import get_flat_transitions
from dac.agents.terms import Loss, Phase, PolicyTarget, Term, compute_policy_loss, compute_value_loss, group_into_phases
from dac.config.agents import IOPG
from dac.data.rollout import DUMMY_OPTION, Rollout, Steps


class Inference(NamedTuple):
    log_prob: Tensor  # log p(a_t | the episode's history), [time, envs]
    entropy: Tensor  # of the intra-option policies, weighted by the belief, [time, envs]
    last_belief: Tensor  # log p(o_T | the history including a_T), [envs, options]


class InferredOptionPolicyGradient(OptionAgent[IOPG]):
    """It samples options to act, but its update marginalises over them."""

    belief: Tensor

    def __init__(self, settings: IOPG, spec: AgentSpec) -> None:
        super().__init__(settings, spec, critic_outputs=1)
        self.register_buffer("belief", torch.zeros(spec.num_envs, self.num_options).log_softmax(-1))

    def infer_options(self, steps: Steps, belief: Tensor) -> Inference:
        """Filter the option along `steps` [time, envs], from the log `belief` [envs, options] before the first.

        mu_{t+1}(o') is proportional to sum_o mu_t(o) pi_o(a_t) pi_H(o' | o, s_{t+1}), and mu_0 = pi.
        """
        flat, shape = steps.flatten(), (*steps.option.shape, self.num_options)
        log_masters, logits = (output.reshape(shape) for output in self.high(flat.observation))
        policies = self.options(flat.observation)
        log_actions = policies.log_prob(flat.action[:, None]).reshape(shape)
        is_first_step = (steps.previous_option == DUMMY_OPTION)[..., None]
        priors, log_probs = [], []
        for log_master, log_stop, log_continue, log_action, is_first in zip(
            log_masters, logsigmoid(logits), logsigmoid(-logits), log_actions, is_first_step, strict=True
        ):
            log_switch = (belief + log_stop).logsumexp(-1, keepdim=True) + log_master
            prior = torch.where(is_first, log_master, torch.logaddexp(belief + log_continue, log_switch))
            log_prob = (prior + log_action).logsumexp(-1, keepdim=True)
            belief = prior + log_action - log_prob
            priors.append(prior)
            log_probs.append(log_prob)
        entropy = (torch.stack(priors).detach().flatten(0, 1).exp() * policies.entropy()).sum(-1)
        return Inference(torch.stack(log_probs)[..., 0], entropy.view(shape[:2]), belief)

    def compute_marginal_loss(self, steps: Steps, target: tuple[PolicyTarget, Tensor]) -> Loss:
        policy_target, initial_beliefs = target
        inference = self.infer_options(steps, initial_beliefs[0])
        return compute_policy_loss(self.algo, inference.log_prob, inference.entropy, policy_target)

    def compute_critic_loss(self, steps: Steps, target: Tensor) -> Loss:
        return compute_value_loss(self.algo, self.critic(steps.observation.flatten(0, 1)).view_as(target), target)

    def get_phases(self) -> list[list[Phase]]:
        policy = Term("policy", [self.high, self.options], self.compute_marginal_loss, self.algo, time_ordered=True)
        return [group_into_phases(policy, self.make_critic_term(time_ordered=True))]

    def compute_targets(self, rollout: Rollout) -> dict[str, Any]:
        transitions = get_flat_transitions(rollout, self.critic)
        advantage = transitions.compute_advantage(rollout, self.algo)
        initial_beliefs = self.belief.repeat(len(advantage), 1, 1)  # targets must be [time, envs, ...]
        inference = self.infer_options(rollout.steps, self.belief)
        self.belief.copy_(inference.last_belief)  # computed with the parameters that acted
        return {
            "policy": (PolicyTarget(inference.log_prob, self.advantages(advantage, self.algo)), initial_beliefs),
            "critic": transitions.value + advantage,
        }
