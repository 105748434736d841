"""The on-policy learner: it runs an agent's phases on a rollout, independently of what their terms compute."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from dac.agents.on_policy import OnPolicyAgent
from dac.agents.terms import Term
from dac.compilation.function import CompiledFunction, Compiler
from dac.data.rollout import Rollout
from dac.data.tree import get_leaves, map_leaves, replace_leaves
from dac.networks.parameters import FlatParameters
from dac.seeding import derive_seed
from dac.serialization import Plugin
from dac.training.interleave import Interleaver
from dac.training.optimization import OptimizationStep

MIN_PARALLEL_ROWS = 1024  # for fewer rows, waking another thread takes longer than the update


class OnPolicyLearner:
    """Terms train disjoint networks, so the gradient of a phase's summed loss is each term's own gradient.

    Each term therefore iterates over the phase's minibatches independently, and `thread_count` changes no result.
    They read images as the features that acted. The encoder is then trained on all their losses.
    """

    def __init__(
        self, agent: OnPolicyAgent[Any], optimizer: Plugin | None, compiler: Compiler, thread_count: int = 1
    ) -> None:
        self._agent, self._phase_cycle = agent, agent.get_phases()
        terms = {term.name: term for phases in self._phase_cycle for phase in phases for term in phase}
        if agent.encoder is not None:
            terms["encoder"] = agent.make_encoder_term(list(terms.values()))
        self.parameters = FlatParameters(agent, {name: term.networks for name, term in terms.items()})
        self.optimization_steps = {
            name: OptimizationStep(term, self.parameters, optimizer, compiler)
            for name, term in terms.items()
            if name in self.parameters.vectors  # otherwise its networks are frozen
        }
        self._targets_function = CompiledFunction("targets", self._compute_flat_targets, self.parameters, compiler)
        row_count = agent.spec.num_envs * agent.algo.n_steps * max(term.algo.n_epochs for term in terms.values())
        self._interleaver = Interleaver(thread_count if row_count >= MIN_PARALLEL_ROWS else 1)
        self._generator = torch.Generator().manual_seed(derive_seed(agent.spec.seed, "minibatches"))
        self._rollout_count = 0

    def learn(self, rollout: Rollout, progress: float) -> dict[str, float]:
        """Update the agent and return scalars to log. `progress` is the completed fraction of the run."""
        self._agent.apply_schedules(progress)
        with torch.no_grad():
            rollout = self._agent.add_intrinsic_reward(rollout)
            flat_targets = self._targets_function.bind(rollout, eager=not rollout.has_static_shapes)()
        targets = replace_leaves(self._target_structure, flat_targets)
        jobs = []
        for phase in self._phase_cycle[self._rollout_count % len(self._phase_cycle)]:
            minibatches = self._sample_minibatches(phase[0], rollout)
            jobs += [(self.optimization_steps[t.name], minibatches) for t in phase if t.name in self.optimization_steps]
        self._interleaver.run_jobs(
            (step.run_minibatches(rollout.steps, targets[step.term.name], rows, progress) for step, rows in jobs),
            serial=not all(step.function.runner for step, _ in jobs),  # tracing modifies the shared agent
        )
        metrics = {name: value for step, _ in jobs for name, value in step.metrics.items()}
        if step := self.optimization_steps.get("encoder"):
            target, minibatches = (rollout.packed_observation, targets), self._sample_minibatches(step.term, rollout)
            self._interleaver.run_jobs([step.run_minibatches(rollout.steps, target, minibatches, progress)])
            metrics |= step.metrics
        with torch.no_grad():
            metrics |= {name: float(value) for name, value in self._agent.observe(rollout).items()}
        self._rollout_count += 1
        return metrics

    def _compute_flat_targets(self, _: object, rollout: Rollout) -> list[Tensor]:
        with self._agent.coefficients.substitute_tensors():
            targets = self._agent.compute_targets(rollout)
        self._target_structure = map_leaves(lambda _: 0, targets)
        return get_leaves(targets)

    def _sample_minibatches(self, term: Term, rollout: Rollout) -> Sequence[Tensor]:
        """Return each minibatch's indices. Each epoch omits a random remainder, smaller than their number."""
        epoch_count, batch_size, time_ordered = term.schedule
        row_count, num_envs = rollout.done.numel(), rollout.done.shape[1]
        unit_count = num_envs if time_ordered else row_count
        minibatch_count = min(unit_count, max(1, row_count // (batch_size or row_count)))
        permutations = torch.stack([torch.randperm(unit_count, generator=self._generator) for _ in range(epoch_count)])
        indices = permutations[:, : unit_count - unit_count % minibatch_count].to(rollout.done.device)
        return indices.reshape(-1, unit_count // minibatch_count).unbind()

    def state_dict(self) -> dict[str, Any]:
        optimizers = {name: step.optimizer.state_dict() for name, step in self.optimization_steps.items()}
        optimizers |= {name: optimizer.state_dict() for name, optimizer in self._agent.find_optimizers().items()}
        return {"optimizers": optimizers, "generator": self._generator.get_state(), "rollouts": self._rollout_count}

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for name, step in self.optimization_steps.items():
            step.optimizer.load_state_dict(state["optimizers"][name])
        for name, optimizer in self._agent.find_optimizers().items():
            if name in state["optimizers"]:  # formats 1 and 2 did not store them
                optimizer.load_state_dict(state["optimizers"][name])
        self._generator.set_state(state["generator"])
        self._rollout_count = state["rollouts"]

    def close(self) -> None:
        self._interleaver.close()
