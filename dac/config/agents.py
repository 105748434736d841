"""The settings class of each agent. Defining one with `name=` is the agent's only registration."""

from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field

from dac.algorithms import SAC, BaseAlgorithm
from dac.config.levels import Level, resolve_level
from dac.errors import UsageError
from dac.schedules import Coefficient
from dac.serialization import Plugin
from dac.settings import Choice, Fraction, NonNegativeFloat, PositiveFloat, PositiveInt

NEURAL_KEYS = (
    "steps",
    "wrappers",
    "action_repeat",
    "frame_stack",
    "num_envs",
    "algo",
    "network",
    "optimizer",
    "normalize",
    "init_from",
    "exploration",
)


@dataclass(kw_only=True)
class AgentSettings(Choice):
    """An agent's `agent.*` keys, and the class variables that describe it to the rest of the package."""

    key = "agent"
    registry: ClassVar[dict[str, Any]] = {}

    implementation: ClassVar[Plugin]  # the dac.agents.base.Agent subclass; a name, so that torch is imported late
    off_policy_implementation: ClassVar[Plugin | None] = None  # the same for algo=sac
    title: ClassVar[str | None] = None  # in reports, with {algo} for the algorithm; None: "NAME+{algo}"
    algo_defaults: ClassVar[dict[str, Any]] = {"name": "ppo"}
    supports_intrinsic: ClassVar[bool] = False
    freezable_parts: ClassVar[tuple[str, ...]] = ("options", "terminations", "master")
    rejected_keys: ClassVar[tuple[str, ...]] = ("runs", "goals")  # not read, and an error unless default
    ignored_keys: ClassVar[tuple[str, ...]] = ()  # not read, but accepted, so that one sweep can compare agents
    max_compiled_n_steps: ClassVar[float] = float("inf")  # above this algo.n_steps, compile=auto is eager

    def __init_subclass__(cls, name: str | None = None) -> None:
        super().__init_subclass__(name)
        if "implementation" in vars(cls):  # the parent's off-policy agent would ignore this one's changes
            cls.off_policy_implementation = vars(cls).get("off_policy_implementation")


@dataclass(kw_only=True)
class DAC(AgentSettings, name="dac"):
    """The double actor-critic: options learned as a high and a low MDP."""

    implementation = "dac.agents.dac:DoubleActorCritic"
    off_policy_implementation = "dac.agents.soft:SoftDoubleActorCritic"
    supports_intrinsic = True
    # The high policy's entropy is maximal when the option changes at every step.
    high_defaults: ClassVar[dict[str, Any]] = {"ent_coef": 0.0, "precondition_every": 0}
    soft_high_defaults: ClassVar[dict[str, Any]] = {"ent_coef": "auto", "target_entropy": 0.2, "precondition_every": 0}

    deliberation_cost: Coefficient = 0.01
    usage_coef: Coefficient = 0.05
    max_share: Fraction = 0.55
    policy_sharing: Annotated[float, Field(ge=0, lt=1)] = 0.7  # 0: the options' output layers learn independently
    updates: Literal["summed", "in_turn", "alternate"] = "summed"
    high: Level = field(default_factory=dict, metadata={"group": True})
    low: Level = field(default_factory=dict, metadata={"group": True})

    def get_levels(self, algo: BaseAlgorithm) -> dict[str, Level]:
        """Return `high`, with its defaults, and `low`."""
        for name, level in ("high", self.high), ("low", self.low):
            if not isinstance(level, dict | BaseAlgorithm):
                raise UsageError(f"agent.{name} is a group of settings: set agent.{name}.name or agent.{name}.KEY")
        defaults = self.soft_high_defaults if isinstance(algo, SAC) else self.high_defaults
        return {"high": defaults | self.high if isinstance(self.high, dict) else self.high, "low": self.low}

    def resolve_levels[A: BaseAlgorithm](self, algo: A) -> dict[str, A]:
        """Return the algorithms of the "high" and the "low" MDP, given the run's `algo`."""
        return {name: resolve_level(f"agent.{name}", level, algo) for name, level in self.get_levels(algo).items()}


@dataclass(kw_only=True)
class Flat(AgentSettings, name="flat"):
    """PPO, A2C or SAC without options."""

    implementation = "dac.agents.flat:FlatAgent"
    off_policy_implementation = "dac.agents.soft:SoftActorCritic"
    title = "{algo}"
    freezable_parts = ()
    ignored_keys = ("num_options", "network.initial_termination", "network.option_value_scale")


@dataclass(kw_only=True)
class OC(AgentSettings, name="oc"):
    """Option-critic; with intrinsic=eigen, the deep Eigenoption-Critic."""

    implementation = "dac.agents.option_critic:OptionCritic"
    title = "OC"
    algo_defaults: ClassVar = {"name": "a2c", "ent_coef": 0.01, "precondition_critic": True}
    supports_intrinsic = True
    freezable_parts = ("options", "terminations")
    ignored_keys = ("algo.gae_lambda",)

    epsilon: Fraction = 0.1
    termination_margin: Coefficient = 0.01
    target_every: PositiveInt = 1000  # transitions


@dataclass(kw_only=True)
class PPOC(AgentSettings, name="ppoc"):
    """Proximal option-critic."""

    implementation = "dac.agents.option_critic:ProximalOptionCritic"
    title = "PPOC"
    supports_intrinsic = True

    termination_margin: Coefficient = 0.01
    master_ent_coef: Coefficient = 0.01


@dataclass(kw_only=True)
class AHP(AgentSettings, name="ahp"):
    """The augmented hierarchical policy."""

    implementation = "dac.agents.ahp:AugmentedHierarchicalPolicy"


@dataclass(kw_only=True)
class IOPG(AgentSettings, name="iopg"):
    """The inferred option policy gradient."""

    implementation = "dac.agents.iopg:InferredOptionPolicyGradient"
    title = "IOPG"
    algo_defaults: ClassVar = {"name": "a2c"}
    ignored_keys = ("network.option_value_scale",)
    max_compiled_n_steps = 32  # the recursion is unrolled, so compile time grows with algo.n_steps


@dataclass(kw_only=True)
class Linear(AgentSettings):
    """An online learner for four-rooms and Pinball. A field that is None takes its value from `domain_defaults`."""

    freezable_parts = ()
    rejected_keys = NEURAL_KEYS
    domain_defaults: ClassVar[dict[str, dict[str, float]]]

    gamma: Fraction = 0.99
    temperature: PositiveFloat | None = None
    critic_rate: PositiveFloat | None = None
    fourier_order: PositiveInt = 3


@dataclass(kw_only=True)
class LinearOC(Linear, name="linear_oc"):
    """Tabular or Fourier option-critic; with intrinsic=eigen, the Eigenoption-Critic."""

    title = "Linear OC"
    supports_intrinsic = True
    domain_defaults: ClassVar = {
        "four_rooms": {"temperature": 0.001, "critic_rate": 0.5, "actor_rate": 0.25, "termination_rate": 0.25},
        "pinball": {"temperature": 1.0, "critic_rate": 0.01, "actor_rate": 0.001, "termination_rate": 0.001},
    }

    actor_rate: NonNegativeFloat | None = None
    baseline: bool = False  # subtract the state value from the action value in the policy gradient
    termination_rate: NonNegativeFloat | None = None
    epsilon: Fraction = 0.01


@dataclass(kw_only=True)
class Sarsa(Linear, name="sarsa"):
    """Tabular or Fourier SARSA(0)."""

    title = "SARSA(0)"
    ignored_keys = ("num_options",)
    domain_defaults: ClassVar = {
        "four_rooms": {"temperature": 0.054, "critic_rate": 0.65},
        "pinball": {"temperature": 30.0, "critic_rate": 0.01},
    }


@dataclass(kw_only=True)
class ACPG(Linear, name="acpg"):
    """Tabular or Fourier actor-critic over primitive actions."""

    title = "AC-PG"
    ignored_keys = ("num_options",)
    domain_defaults: ClassVar = {
        "four_rooms": {"temperature": 0.001, "critic_rate": 0.5, "actor_rate": 0.001},
        "pinball": {"temperature": 100.0, "critic_rate": 0.01, "actor_rate": 0.001},
    }

    actor_rate: NonNegativeFloat | None = None
    baseline: bool = True
