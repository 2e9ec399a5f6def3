"""`model_kwargs`."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from sb3_dreamer.config.validation import (
    FIXED,
    NUMBER,
    Fraction,
    FractionBelowOne,
    Group,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
)

Output = Literal["two_hot", "adaptive_two_hot", "symlog_two_hot", "symlog", "normal", "learned_normal"]
Part = Literal["posterior", "prior", "decoder", "heads", "world", "behavior"]


@dataclass(frozen=True)
class ModelSettings(Group):
    """The recurrent state, the heads and the world model's loss."""

    cell: Annotated[Literal["block", "light", "gru", "normed_gru"], FIXED] = "block"
    """The recurrent cell: V3's block GRU, one dense layer and a gate, a plain GRU, or V2's layer-normed one."""
    deter: Annotated[PositiveInt, FIXED] = 8192
    """Width of the deterministic state."""
    hidden: Annotated[PositiveInt, FIXED] = 1024
    """Width of the layers inside the recurrent model."""
    blocks: Annotated[PositiveInt, FIXED] = 8
    """Blocks into which a block GRU's weights are cut."""
    cell_layers: Annotated[NonNegativeInt, FIXED] = 1
    """Dense layers in front of a plain or layer-normed GRU."""
    memory_steps: Annotated[PositiveInt, FIXED] = 1
    """Chrono initialisation: half of a light cell's units start with time constants of up to this many steps."""
    memory_scale: Annotated[NonNegativeFloat, FIXED] = 0.0
    """Weight of a loss that keeps an EMA of about the last 100 observations in an eighth of the deterministic state.
    It applies with the `reconstruction` representation."""
    latent: Annotated[Literal["categorical", "normal", "tanh_normal", "observation"], FIXED] = "categorical"
    """The kind of the stochastic state. `observation` is the observed symbol itself, with transition counts. `auto`
    is that where it fits, `categorical` for an image or a grid with discrete actions, and else `normal`."""
    variables: Annotated[PositiveInt, FIXED] = 32
    """Variables in the stochastic state."""
    classes: Annotated[int, Field(ge=2, le=256), NUMBER, FIXED] = 64
    """Classes of each categorical variable."""
    unimix: Fraction = 0.01
    """The share of a uniform distribution that is mixed into each categorical variable."""
    latent_std: Annotated[Literal["softplus", "sigmoid", "sigmoid2"], FIXED] = "softplus"
    """The function that gives a normal variable's deviation. `sigmoid2` is 2 σ(x / 2)."""
    latent_min_std: PositiveFloat = 0.1
    """What is added to that deviation."""
    evaluate_mean: bool = False
    """Whether `predict(deterministic=True)` takes categorical variables' probabilities, and not their modes."""
    priors: Annotated[PositiveInt, FIXED] = 1
    """The size of the ensemble of prior networks. Each step uses a random member."""
    shared_noise: Annotated[NonNegativeInt, FIXED] = 0
    """Dimensions of Gaussian noise that the prior reads, so that its variables can be correlated."""
    prior_layers: Annotated[PositiveInt, FIXED] = 2
    """Hidden layers of a prior."""
    posterior_layers: Annotated[PositiveInt, FIXED] = 1
    """Hidden layers of the posterior."""
    posterior_reads_state: Annotated[bool, FIXED] = True
    """Whether the posterior reads the deterministic state, or the observation alone."""
    reward_layers: Annotated[PositiveInt, FIXED] = 1
    """Hidden layers of the reward head."""
    reward_output: Annotated[Output, FIXED] = "two_hot"
    """How the reward is predicted."""
    conditional_reward: Annotated[bool, FIXED] = False
    """Whether the reward is predicted apart for terminal steps and for others, and averaged by the chance of an end.
    Without that, imagination can pay a goal's reward again and again."""
    reward_clip: Annotated[Literal["sign", "tanh"] | None, FIXED] = None
    """Reward clipping: the function of the reward that the agent learns and maximises. Logs show the raw reward."""
    center_rewards: Annotated[bool, FIXED] = False
    """Whether an offset that all rewards share is taken out of what the reward head and the critics predict."""
    outlier_limit: NonNegativeFloat = 0.0
    """A single reward that lies over this many times their range outside the others is clipped. 0 means never."""
    bins: Annotated[int, Field(ge=3), NUMBER, FIXED] = 255
    """Bins of a two-hot reward or value. An odd number."""
    bin_limit: Annotated[float, Field(ge=1, le=40), NUMBER, FIXED] = 20.0
    """The symlog of the outermost bin. Larger rewards and returns count as that bin."""
    continue_head: Annotated[bool, FIXED] = True
    """Whether termination is predicted. Without that, imagination never ends an episode."""
    continue_layers: Annotated[PositiveInt, FIXED] = 1
    """Hidden layers of the continue head."""
    learn_discount: Annotated[bool, FIXED] = True
    """Whether the continue head's target is γ times the probability of continuing, or that probability alone."""
    terminal_weight: PositiveFloat = 1.0
    """Weight of a terminal step in the continue head's loss."""
    decode_terminals: bool = True
    """Whether terminal observations are reconstructed."""
    gradient_heads: tuple[Literal["decoder", "reward", "continue"], ...] = ("decoder", "reward", "continue")
    """The losses whose gradients reach the state. `decoder` stands for the representation's."""
    embed_dropout: FractionBelowOne = 0.0
    """Dropout on the embedding, in training."""
    head_dropout: FractionBelowOne = 0.0
    """Dropout on the replayed states that the heads and the representation read."""
    recurrent_decay: FractionBelowOne = 0.0
    """Weight decay of the RSSM, as a multiple of `learning_rate`. Without a norm, it keeps the state stable."""
    overfit_decay: Annotated[FractionBelowOne, FIXED] = 0.0
    """The maximum of an adaptive weight decay on the RSSM and the heads. It grows with the gap between the loss on new
    and on replayed data, and needs `newest_first`."""
    vector_scale: NonNegativeFloat = 1.0
    """Weight of the reconstruction loss of a vector."""
    kl_budget: Annotated[NonNegativeFloat, FIXED] = 0.0
    """If the KL per step exceeds this many nats, noisy vector inputs are down-weighted in reconstruction. 0 is off.
    `auto` is 16 for over 32 numbers with no image or grid, and else 0."""
    symbols_scale: NonNegativeFloat = 1.0
    """Weight of the reconstruction loss of symbols or text."""
    image_scale: NonNegativeFloat = 1.0
    """Weight of the reconstruction loss of an image."""
    image_warmup: Annotated[NonNegativeInt, FIXED] = 0
    """Updates over which the `reconstruction` representation raises that weight linearly from 0. From few episodes, a
    state that must redraw every pixel overfits."""
    reward_scale: NonNegativeFloat = 1.0
    """Weight of the reward head's loss. It does not scale the rewards."""
    continue_scale: NonNegativeFloat = 1.0
    """Weight of the continue head's loss."""
    prior_scale: NonNegativeFloat = 1.0
    """Weight of the dynamics loss, the KL term that trains the prior. In KL balancing, scale × balance."""
    posterior_scale: NonNegativeFloat = 0.1
    """Weight of the representation loss, the KL term that trains the posterior: scale × (1 - balance)."""
    reverse_kl: bool = False
    """Whether the divergence is KL(prior ‖ posterior)."""
    free_nats: NonNegativeFloat = 1.0
    """Free bits: the KL per step, in nats, below which there is no loss."""
    free_nats_on_mean: bool = False
    """Whether free bits apply to the batch's mean, in place of each step."""
    posterior_entropy_scale: NonNegativeFloat = 0.0
    """Weight of a bonus for the posterior's entropy."""
    frozen: tuple[Part, ...] = ()
    """The parts that do not train. `model.freeze` and `model.thaw` change it."""

    def __post_init__(self) -> None:
        if self.cell == "block" and self.deter % self.blocks:
            raise ValueError(f"model_kwargs['deter']={self.deter} must be a multiple of 'blocks'={self.blocks}.")
        if self.bins % 2 == 0:
            raise ValueError(f"model_kwargs['bins'] must be odd, so that one bin is 0, but is {self.bins}.")
