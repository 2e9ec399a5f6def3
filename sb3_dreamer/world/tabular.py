"""`latent="observation"`: where the observation is one symbol, the stochastic state is that symbol itself.

Nothing is then lost between observing and imagining. But the prior reads the history, so it overfits to stochastic
outcomes, most of all for rare actions. Imagination therefore mixes it with transition counts. Their likelihood on new
steps sets the weight of the prior, for each symbol.
"""

from collections.abc import Mapping
from dataclasses import replace

import torch
from torch import Tensor, nn

from sb3_dreamer.config import ModelSettings, Settings
from sb3_dreamer.nn import ranks
from sb3_dreamer.nn.distributions import sample_one_hot
from sb3_dreamer.nn.layers import Style, is_frozen
from sb3_dreamer.nn.moments import move_towards
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.world.inputs import Inputs
from sb3_dreamer.world.rssm import RSSM, Carry
from sb3_dreamer.world.specs import ActionSpec, ObservationSpec, Observed

_MOST_SYMBOLS, _MOST_PAIRS = 256, 4096
# What the prior may count for, as a share of all replayed steps. It starts with the first, which leaves only the prior.
_PRIOR_WEIGHTS = (1e6, 1, 0.1, 0.01, 1e-3, 1e-4, 1e-5)
_RATE_PER_BATCH, _RATE_PER_VISIT = 4e-3, 3e-3
# A logit that leaves the other symbols no chance.
_CERTAIN = 30


def is_tabular(observations: Mapping[str, ObservationSpec], action: ActionSpec) -> bool:
    """Whether one symbol is observed and all actions are discrete, with few enough of both for a table."""
    spec, *others = observations.values()
    one_symbol = not others and spec.kind == "symbols" and spec.size == 1 and spec.classes <= _MOST_SYMBOLS
    return one_symbol and not action.continuous and spec.classes * action.size <= _MOST_PAIRS


def refuse_unfit(observations: Mapping[str, ObservationSpec], action: ActionSpec, settings: Settings) -> None:
    name = "model_kwargs['latent']='observation'"
    if not is_tabular(observations, action):
        raise ValueError(
            f"{name} needs a Discrete observation of up to {_MOST_SYMBOLS} symbols and discrete actions, with at most "
            f"{_MOST_PAIRS:,} pairs of a symbol and an action. Leave it out."
        )
    if settings.representation != "reconstruction" or settings.policy_kwargs.has_extractor:
        raise ValueError(f"{name} learns no code, so it goes with no other representation and no features extractor.")


class TransitionCounts(nn.Module):
    """Symbols and actions are one-hot rows. With several action variables, the counts of their choices add up."""

    shares: Tensor
    """(S, A, S): a moving average of the share of replayed steps that have each symbol, action and next symbol."""
    scores: Tensor
    """For each symbol and each of `weights`, a fading sum of the log-likelihoods of steps not yet trained on."""
    weights: Tensor
    batches: Tensor

    def __init__(self, symbols: int, actions: int) -> None:
        super().__init__()
        self.register_buffer("shares", torch.zeros(symbols, actions, symbols))
        self.register_buffer("scores", torch.zeros(symbols, len(_PRIOR_WEIGHTS)))
        self.register_buffer("weights", torch.tensor(_PRIOR_WEIGHTS), persistent=False)
        self.register_buffer("batches", torch.zeros(()))

    def forward(self, symbol: Tensor, action: Tensor, prior: Tensor) -> Tensor:
        """(N, S): the next symbol's probabilities, with the weight of `prior` that scores best after this symbol."""
        index = symbol.argmax(-1)
        return self._probabilities(index, action, prior, self.weights[self.scores[index].argmax(-1), None])

    def _probabilities(self, index: Tensor, action: Tensor, prior: Tensor, weight: Tensor) -> Tensor:
        """As under a Dirichlet distribution whose mean is `prior`."""
        total = (self.shares[index] * action[..., None]).sum(1) + weight * prior
        return total / total.sum(-1, keepdim=True)

    def score_weights(self, symbol: Tensor, action: Tensor, following: Tensor, prior: Tensor, new: Tensor) -> None:
        """Scores each weight on the rows where `new` is 1."""
        probabilities = self._probabilities(symbol.argmax(-1), action, prior, self.weights[:, None, None])
        log_likelihood = (probabilities * following).sum(-1).clamp(min=1e-6).log()
        visits = symbol.T * new
        kept = (1 - _RATE_PER_VISIT) ** ranks.mean(visits.sum(1, keepdim=True))
        move_towards(self.scores, kept * self.scores + ranks.mean(visits @ log_likelihood.T), 1.0)

    def add(self, symbol: Tensor, action: Tensor, following: Tensor) -> None:
        """Counts a batch. A row whose `following` is all 0 does not count."""
        steps = action[..., None] * following[:, None] / len(symbol)
        self.batches += 1
        shares = ranks.mean(torch.zeros_like(self.shares).index_add_(0, symbol.argmax(-1), steps))
        self.shares.lerp_(shares, (1 / self.batches).clamp(min=_RATE_PER_BATCH))


class SymbolEncoder(nn.Module):
    """The embedding is the symbol's one-hot code."""

    def __init__(self, observations: Mapping[str, ObservationSpec]) -> None:
        super().__init__()
        ((self.key, spec),) = observations.items()
        self.size = spec.classes

    def forward(self, inputs: dict[str, Tensor]) -> Tensor:
        return inputs[self.key]


class TabularRSSM(RSSM):
    """It has no posterior network, so the divergence is the prior's cross-entropy."""

    def __init__(self, action_size: int, symbols: int, settings: ModelSettings, style: Style) -> None:
        settings = replace(settings, latent="categorical", variables=1, classes=symbols, unimix=0, shared_noise=0)
        settings = replace(settings, priors=1, reverse_kl=False, free_nats=0, posterior_scale=0)
        super().__init__(action_size, symbols, settings, style)
        del self.posterior_input, self.posterior_norm, self.posterior
        # The attribute's name is part of the saved state dicts.
        self.tally = TransitionCounts(symbols, action_size)

    def prepare(self, previous_action: Tensor, embed: Tensor, is_first: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        keep = (~is_first)[:, None].float()
        return keep, self.cell.prepare(previous_action * keep), embed

    def observe(
        self, carry: Carry, keep: Tensor, action_input: Tensor, embed_input: Tensor, noise: Tensor | None
    ) -> tuple[Carry, Tensor]:
        return torch.cat([self.cell(carry * keep, action_input), embed_input], -1), _CERTAIN * embed_input

    def imagine(self, carry: Carry, action: Tensor, noise: Tensor | None, *_: Tensor | None) -> Carry:
        deter = self.cell(carry, self.cell.prepare(action))
        probabilities = self.tally(carry[:, self.deter :], action, self.prior(deter).softmax(-1))
        return torch.cat([deter, sample_one_hot(probabilities[..., None], noise)[..., 0]], -1)

    def window_losses(self, observed: Observed, inputs: Inputs, runtime: Runtime) -> dict[str, Tensor]:
        """No terms. The counts are scored on the batch's new windows, and then updated."""
        if not is_frozen(self.priors):
            transitions = self._transitions(observed)
            if observed.batch.fresh is not None:
                runtime.defer(self.tally.score_weights, *transitions, *self._unseen(observed))
            runtime.defer(self.tally.add, *transitions)
        return {}

    def validate(self, observed: Observed) -> None:
        symbol, action, following = self._transitions(observed)
        self.tally.score_weights(symbol, action, following, *self._unseen(observed))

    def _transitions(self, observed: Observed) -> list[Tensor]:
        """Rows of symbols, actions and next symbols. Across the end of an episode, the next symbol is all 0."""
        batch, symbols = observed.batch, observed.feature[..., self.deter :].detach()
        rows = symbols[:-1], batch.previous_action[1:], symbols[1:] * ~batch.is_first[1:, :, None]
        return [x.flatten(0, 1) for x in rows]

    @torch.no_grad()
    def _unseen(self, observed: Observed) -> tuple[Tensor, Tensor]:
        """For each transition, the prior's probabilities, and 1 if it is in a new window."""
        assert observed.batch.fresh is not None
        prior = self.prior(observed.feature[1:, :, : self.deter].flatten(0, 1)).softmax(-1)
        return prior, ((~observed.batch.is_first[1:]).float() * observed.batch.fresh).flatten()
