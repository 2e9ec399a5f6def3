"""`actor_critic_kwargs` and `action_noise`."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from sb3_dreamer.config.model import Output
from sb3_dreamer.config.validation import (
    FIXED,
    FiniteFloat,
    Fraction,
    FractionBelowOne,
    FrozenDict,
    Group,
    NonNegativeFloat,
    NonNegativeInt,
    Options,
    PositiveFloat,
    PositiveInt,
)


@dataclass(frozen=True)
class ActorCriticSettings(Group):
    """Learning in imagination, for the task and for an explorer."""

    gradient: Literal["auto", "reinforce", "dynamics", "mix"] = "reinforce"
    """How the actor's gradient is estimated. `auto` is `dynamics` if all actions are continuous, else `reinforce`."""
    dynamics_share: Fraction = 0.1
    """The dynamics gradient's share of a `mix`."""
    maximize: Literal["start", "every_state"] = "every_state"
    """Whose return the dynamics gradient raises. DreamerV1's `every_state` counts a rollout's late rewards many times
    and its early ones once, so the actor puts rewards off."""
    closed_loop: bool = True
    """Whether the dynamics gradient passes through later actions. Without that it explodes near unstable states."""
    rollout_gradient_clip: NonNegativeFloat = 0.0
    """At each imagined step, a rollout's dynamics gradient is clipped to this many times the typical one. 0 is off."""
    entropy_scale: NonNegativeFloat = 3e-4
    """Weight of the entropy bonus. With a target entropy, this is its minimum."""
    relative_entropy_scale: NonNegativeFloat = 0.0
    """A further entropy bonus, as a share of a typical reward. A target entropy is met on average over states. This
    keeps the actor trying all actions in each state where none is clearly better. For discrete actions it starts 5.5
    times as high, and is annealed over a few thousand updates."""
    target_entropy: FiniteFloat | None = None
    """If given, the entropy bonus is tuned to keep this many nats per continuous action dimension, as in SAC. The
    target starts 0.9 nats higher, and is annealed over a few thousand updates."""
    target_choice_entropy: Fraction | None = None
    """The target entropy of discrete actions, as a share of the maximum."""
    barrier_scale: NonNegativeFloat = 0.0
    """Weight of a penalty in each state where a discrete action has under a tenth of its uniform probability, or the
    continuous entropy is under -1 nat per dimension. Without it, a saturated actor keeps an early mistake."""
    start_stride: PositiveInt = 1
    """Imagination starts from one in this many steps of each replayed window."""
    continued_share: Annotated[FractionBelowOne, FIXED] = 0.0
    """In `adapt`, and while an explorer collects, the share of the task's imagined rollouts that start from the final
    states of the previous ones."""
    mean_actions: bool = False
    """Whether imagination takes the actor's most likely actions, and not samples."""
    imagination_dropout: FractionBelowOne = 0.0
    """Dropout on the imagined states that actors, critics and heads read."""
    targets: Annotated[Literal["v1", "v2", "v3"], FIXED] = "v3"
    """Which Dreamer's return targets are used. Under `v1` and `v2` a value includes its own state's reward."""
    return_lambda: Fraction = 0.95
    """λ of the returns."""
    scale_returns: bool = True
    """Return normalisation: whether advantages are divided by the range of the returns, where that is above 1."""
    reward_momentum: Annotated[Fraction, FIXED] = 1.0
    """Below 1, imagined rewards are divided by a moving average of their size, with this momentum."""
    critic_output: Annotated[Output, FIXED] = "two_hot"
    """How a value is predicted."""
    replay_scale: NonNegativeFloat = 0.3
    """Weight of the critic's loss on replayed steps. 0 turns it off."""
    slow_scale: NonNegativeFloat = 1.0
    """Weight of the loss that regularises the critic towards its target network."""
    slow_targets: bool = False
    """Whether returns and baselines come from the target network."""
    slow_actor: Annotated[bool, FIXED] = False
    """Whether a target network of the actor chooses the imagined actions. The gradient is still the actor's own."""
    slow_rate: Fraction = 0.02
    """The Polyak coefficient of the target networks (SB3's `tau`). 1 is a hard copy."""
    slow_every: PositiveInt = 1
    """Updates between two updates of the target networks."""
    average_updates: Annotated[NonNegativeInt, FIXED] = 0
    """`predict(deterministic=True)` uses EMA weights, averaged over about this many updates. 0 uses the latest."""
    offline_scale: NonNegativeFloat = 0.0
    """In `learn_offline`, the weight of the behaviour cloning loss, which keeps the actor near the data. 0 is off."""
    actor_rate: NonNegativeFloat = 1.0
    """An actor's learning rate, as a multiple of `learning_rate`."""
    critic_rate: NonNegativeFloat = 1.0
    """A critic's learning rate, as a multiple of `learning_rate`."""
    explorer_rate: NonNegativeFloat = 1.0
    """The learning rate of an explorer's own networks, as a multiple of `learning_rate`. `fast` has 0.3 for the `disag`
    explorers, and 0.1 for `empow_step`, `empow_open` and `empow_state`."""
    actor_optimizer_kwargs: Options = field(default_factory=FrozenDict)
    critic_optimizer_kwargs: Options = field(default_factory=FrozenDict)
    explorer_optimizer_kwargs: Options = field(default_factory=FrozenDict)

    def __post_init__(self) -> None:
        if self.replay_scale and (self.targets != "v3" or self.reward_momentum < 1):
            raise ValueError(
                f"actor_critic_kwargs['replay_scale']={self.replay_scale} needs targets='v3' and reward_momentum=1, "
                "because replayed rewards are counted that way. Set replay_scale to 0."
            )
        if self.mean_actions and self.gradient in ("reinforce", "mix"):
            raise ValueError(
                f"actor_critic_kwargs['mean_actions'] needs gradient='dynamics': {self.gradient!r} learns from samples."
            )


@dataclass(frozen=True)
class NoiseSettings(Group):
    """Noise that is put on the actions of either actor, for each environment on its own."""

    kind: Literal["normal", "epsilon", "random"] = "normal"
    """Gaussian noise on continuous actions, ε-greedy, or uniform actions for as long as the amount is above 0."""
    amount: NonNegativeFloat = 0.0
    """The standard deviation on a scale of -1 to 1, or ε."""
    half_life: PositiveFloat | None = None
    """If given, the steps in which the amount halves."""
    floor: NonNegativeFloat = 0.0
    """The minimum to which the amount decays."""
    evaluation: NonNegativeFloat = 0.0
    """The amount in `predict`, deterministic or not."""

    def __post_init__(self) -> None:
        if self.kind == "epsilon" and (largest := max(self.amount, self.floor, self.evaluation)) > 1:
            raise ValueError(f"The amounts of an 'epsilon' action_noise are probabilities, but one is {largest}.")

    def amount_at(self, steps: int) -> float:
        return max(self.floor, self.amount * (1 if self.half_life is None else 0.5 ** (steps / self.half_life)))
