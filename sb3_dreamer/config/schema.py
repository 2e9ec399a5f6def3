"""Every setting, with its type and range. The defaults are DreamerV3's at size 200M; presets override them."""

from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, get_args

from pydantic import BeforeValidator, SkipValidation

from sb3_dreamer.config.behavior import ActorCriticSettings, NoiseSettings
from sb3_dreamer.config.model import ModelSettings
from sb3_dreamer.config.optimizer import OptimizerSettings
from sb3_dreamer.config.policy import PolicySettings
from sb3_dreamer.config.schedule import ScheduleSettings
from sb3_dreamer.config.validation import (
    FIXED,
    Fraction,
    FrozenDict,
    Group,
    IntAboveOne,
    NonNegativeFloat,
    NonNegativeInt,
    Options,
    PositiveInt,
    checked,
)

Network = Literal["model", "actor", "critic", "explorer"]


def _train_freq(given: Any) -> tuple[int, str]:
    """From any form that SB3 takes, or from the list that YAML makes of a pair."""
    pair = given if isinstance(given, tuple | list) else (given, "step")
    unit = getattr(pair[1], "value", pair[1]) if len(pair) == 2 else None
    if unit not in ("step", "episode"):
        raise ValueError(f"train_freq must be n, (n, 'step') or (n, 'episode'), but is {given!r}.")
    return checked(pair[0], PositiveInt, "train_freq"), unit


@dataclass(frozen=True)
class Settings(Group):
    """All that `Dreamer`'s arguments resolve to. The fields are those arguments."""

    preset: Annotated[str, FIXED] = "v3"
    size: Annotated[str | None, FIXED] = None
    learning_rate: NonNegativeFloat = 4e-5
    """The world model's learning rate, or a schedule. The other networks keep their ratio to it."""
    buffer_size: PositiveInt = 5_000_000
    """Rows in the replay: one for each step, and one more for each episode."""
    learning_starts: NonNegativeInt = 1024
    """Steps that the replay must hold before `learn` updates."""
    batch_size: PositiveInt = 16
    """Windows (sequences) in an update."""
    batch_length: IntAboveOne = 64
    """Steps in a window."""
    train_ratio: NonNegativeFloat = 32.0
    """The replay ratio: replayed steps per collected step."""
    train_freq: Annotated[tuple[int, str], BeforeValidator(_train_freq)] = (1, "step")
    """The steps or episodes of a rollout. The updates that it earns are made after it."""
    horizon: PositiveInt = 15
    """Steps of an imagined rollout."""
    gamma: Fraction = 1 - 1 / 333
    """The discount factor. `auto` is 0.99, or 0.995 with a `TimeLimit` of over 500 steps."""
    cost_limit: NonNegativeFloat | None = None
    """The most that an episode's `info["cost"]` may sum to, on average. It can change, but not from or to None."""
    representation: Annotated[str | type, SkipValidation, FIXED] = "reconstruction"
    representation_kwargs: Annotated[Options, FIXED] = field(default_factory=FrozenDict)
    exploration: Annotated[str | type, SkipValidation, FIXED] = "greedy"
    exploration_kwargs: Annotated[Options, FIXED] = field(default_factory=FrozenDict)
    explore_until: NonNegativeInt | None = None
    precision: Literal["auto", "float32", "bfloat16"] = "auto"
    compile: Literal["auto", True, False] = "auto"
    action_noise: NoiseSettings = NoiseSettings()
    policy_kwargs: PolicySettings = PolicySettings()
    model_kwargs: ModelSettings = ModelSettings()
    actor_critic_kwargs: ActorCriticSettings = ActorCriticSettings()
    schedule_kwargs: ScheduleSettings = ScheduleSettings()

    def __post_init__(self) -> None:
        for network in get_args(Network):
            self.optimizer(network)
        if self.horizon < 2 and (targets := self.actor_critic_kwargs.targets) != "v3":
            raise ValueError(f"horizon=1 leaves no action to learn from under targets={targets!r}. Raise horizon.")

    @property
    def has_user_modules(self) -> bool:
        """Whether the explorer, the representation or the encoder is a class that the user gave."""
        built_in = isinstance(self.exploration, str) and isinstance(self.representation, str)
        return not built_in or self.policy_kwargs.has_extractor

    def optimizer(self, network: Network) -> OptimizerSettings:
        """The optimiser's settings for one kind of network."""
        key = f"{network}_optimizer_kwargs"
        own, name = getattr(self.actor_critic_kwargs, key, {}), ("actor_critic_kwargs", key)
        return checked(vars(self.policy_kwargs.optimizer_kwargs) | own, OptimizerSettings, name)


def has_auto_weight(settings: Settings) -> bool:
    """Whether the explorer is to take turns with the task's actor."""
    return settings.exploration_kwargs.get("task_weight") == "auto"
