"""`model_kwargs`."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pydantic import Field

from sb3_dreamer.settings.validation import (
    FIXED,
    NUMBER,
    Count,
    Decay,
    Fraction,
    Group,
    Natural,
    Positive,
    Weight,
)

Output = Literal["two_hot", "adaptive_two_hot", "symlog_two_hot", "symlog", "normal", "learned_normal"]
Part = Literal["posterior", "prior", "decoder", "heads", "world", "behavior"]


@dataclass(frozen=True)
class ModelSettings(Group):
    """The recurrent state, the heads and the world model's loss."""

    cell: Annotated[Literal["block", "light", "gru", "normed_gru"], FIXED] = "block"
    """The recurrent cell: V3's block GRU, one dense layer and a gate, a plain GRU, or V2's layer-normed one."""
    deter: Annotated[Count, FIXED] = 8192
    """Width of the deterministic state."""
    hidden: Annotated[Count, FIXED] = 1024
    """Width of the layers inside the recurrent model."""
    blocks: Annotated[Count, FIXED] = 8
    """Blocks into which a block GRU's weights are cut."""
    cell_layers: Annotated[Natural, FIXED] = 1
    """Dense layers in front of a plain or layer-normed GRU."""
    memory_steps: Annotated[Count, FIXED] = 1
    """Half of a light cell's units start out slow, with memories that last up to about this many steps."""
    latent: Annotated[Literal["categorical", "normal", "tanh_normal", "observation"], FIXED] = "categorical"
    """The kind of the stochastic state. `observation` is the observed symbol itself, with transition counts. `auto`
    is that where the spaces, the representation and the encoder allow it, and else `normal`."""
    variables: Annotated[Count, FIXED] = 32
    """Variables in the stochastic state."""
    classes: Annotated[int, Field(ge=2, le=256), NUMBER, FIXED] = 64
    """Classes of each categorical variable."""
    unimix: Fraction = 0.01
    """Share of each categorical variable's probability that is spread evenly."""
    latent_std: Annotated[Literal["softplus", "sigmoid", "sigmoid2"], FIXED] = "softplus"
    """The function that gives a normal variable's deviation. `sigmoid2` is 2 σ(x / 2)."""
    latent_min_std: Positive = 0.1
    """What is added to that deviation."""
    evaluate_mean: bool = False
    """Whether `predict(deterministic=True)` takes categorical variables' probabilities, and not their modes."""
    priors: Annotated[Count, FIXED] = 1
    """Prior networks, of which each step draws one."""
    shared_noise: Annotated[Natural, FIXED] = 0
    """Normal draws that the prior reads, so that its variables can vary together. Without, spreads are too small."""
    prior_layers: Annotated[Count, FIXED] = 2
    """Hidden layers of a prior."""
    posterior_layers: Annotated[Count, FIXED] = 1
    """Hidden layers of the posterior."""
    posterior_reads_state: Annotated[bool, FIXED] = True
    """Whether the posterior reads the deterministic state, or the observation alone."""
    reward_layers: Annotated[Count, FIXED] = 1
    """Hidden layers of the reward head."""
    reward_output: Annotated[Output, FIXED] = "two_hot"
    """How the reward is predicted."""
    reward_clip: Annotated[Literal["sign", "tanh"] | None, FIXED] = None
    """The function of the environment's reward that is learned and pursued. Logs show the reward itself."""
    bins: Annotated[int, Field(ge=3), NUMBER, FIXED] = 255
    """Bins of a two-hot reward or value. An odd number."""
    bin_limit: Annotated[float, Field(ge=1, le=40), NUMBER, FIXED] = 20.0
    """The symlog of the outermost bin. Larger rewards and returns count as that bin."""
    continue_head: Annotated[bool, FIXED] = True
    """Whether termination is predicted. Without that, imagination never ends an episode."""
    continue_layers: Annotated[Count, FIXED] = 1
    """Hidden layers of the continue head."""
    learn_discount: Annotated[bool, FIXED] = True
    """Whether the continue head learns γ times the chance of going on, or that chance alone."""
    terminal_weight: Positive = 1.0
    """Weight of a terminal step in the continue head's loss."""
    decode_terminals: bool = True
    """Whether terminal observations are reconstructed."""
    gradient_heads: tuple[Literal["decoder", "reward", "continue"], ...] = ("decoder", "reward", "continue")
    """The losses whose gradients reach the state. `decoder` stands for the representation's."""
    embed_dropout: Decay = 0.0
    """Dropout on the embedding, in training."""
    head_dropout: Decay = 0.0
    """Dropout on the replayed states that the heads and the representation read."""
    recurrent_decay: Decay = 0.0
    """Weight decay of the RSSM, as a multiple of `learning_rate`. Without a norm, it keeps the state stable."""
    overfit_decay: Annotated[Decay, FIXED] = 0.0
    """The most weight decay of the RSSM and the heads. It sets in when new steps are predicted worse than old ones."""
    vector_scale: Weight = 1.0
    """Weight of reconstructing a vector."""
    kl_budget: Annotated[Weight, FIXED] = 0.0
    """Nats a step, above which a vector's numbers weigh less, the noisiest first. 0 means no limit."""
    symbols_scale: Weight = 1.0
    """Weight of reconstructing symbols or text."""
    image_scale: Weight = 1.0
    """Weight of reconstructing an image."""
    reward_scale: Weight = 1.0
    """Weight of predicting the reward."""
    continue_scale: Weight = 1.0
    """Weight of predicting termination."""
    prior_scale: Weight = 1.0
    """Weight of the KL term that moves the prior: V2's KL scale times its balance."""
    posterior_scale: Weight = 0.1
    """Weight of the KL term that moves the posterior: the scale times one minus the balance."""
    reverse_kl: bool = False
    """Whether the divergence is KL(prior ‖ posterior)."""
    free_nats: Weight = 1.0
    """KL divergence per step that costs nothing."""
    free_nats_on_mean: bool = False
    """Whether that floor applies to the batch's mean, or to each step."""
    posterior_entropy_scale: Weight = 0.0
    """Weight of a bonus for the posterior's entropy."""
    frozen: tuple[Part, ...] = ()
    """The parts that do not train. `model.freeze` and `model.thaw` change it."""

    def __post_init__(self) -> None:
        if self.cell == "block" and self.deter % self.blocks:
            raise ValueError(f"model_kwargs['deter']={self.deter} must be a multiple of 'blocks'={self.blocks}.")
        if self.bins % 2 == 0:
            raise ValueError(f"model_kwargs['bins'] must be odd, so that one bin is 0, but is {self.bins}.")
