"""The recurrent state-space model. A state is one tensor, the feature [h; flat z]."""

import torch
from torch import Tensor, nn

from sb3_dreamer.nn.distributions import mixed_softmax, one_hot, sample_one_hot
from sb3_dreamer.nn.layers import MLP, BlockLinear, Dense, Linear, NormAct
from sb3_dreamer.settings import ModelSettings


def bounded(action: Tensor) -> Tensor:
    """An action cut to [-1, 1], as the environment gets it, with a gradient that survives the cut."""
    return action / action.detach().abs().clamp(min=1)


class BlockGRU(nn.Module):
    """DreamerV3's cell, whose recurrent weights are block-diagonal."""

    def __init__(self, settings: ModelSettings) -> None:
        super().__init__()
        deter, hidden, self.blocks = settings.deter, settings.hidden, settings.blocks
        self.from_deter = Dense(deter, hidden)
        self.from_stoch = Dense(settings.variables * settings.classes, hidden)
        self.mix = BlockLinear(deter, deter, self.blocks, shared=3 * hidden)
        self.norm = NormAct(deter)
        self.gates = BlockLinear(deter, 3 * deter, self.blocks)

    def forward(self, deter: Tensor, stoch: Tensor, action_input: Tensor) -> Tensor:
        shared = torch.cat([self.from_deter(deter), self.from_stoch(stoch), action_input], -1)
        gates = self.gates(self.norm(self.mix(deter, shared)))
        reset, candidate, update = gates.unflatten(1, (self.blocks, 3, -1)).unbind(2)
        # This is tanh, whose own CPU kernel takes several times as long.
        candidate = 2 * torch.sigmoid(2 * torch.sigmoid(reset) * candidate) - 1
        previous = deter.unflatten(1, (self.blocks, -1))
        return (previous + torch.sigmoid(update - 1) * (candidate - previous)).flatten(1)


class RSSM(nn.Module):
    """Every method takes rows, (N, ...). `uniform` is (N, V) draws for the stochastic state, or None for its mode."""

    def __init__(self, action_size: int, embed_size: int, settings: ModelSettings) -> None:
        super().__init__()
        self.deter, self.unimix = settings.deter, settings.unimix
        self.classes, self.variables = settings.classes, settings.variables
        self.stoch = self.classes * self.variables
        self.from_action = Dense(action_size, settings.hidden)
        self.cell = BlockGRU(settings)
        self.prior_network = MLP(self.deter, settings.hidden, settings.prior_layers, self.stoch)
        self.posterior_input = Linear(self.deter + embed_size, settings.hidden)
        self.posterior_norm = NormAct(settings.hidden)
        self.posterior_output = Linear(settings.hidden, self.stoch)

    def prepare(self, previous_action: Tensor, embed: Tensor, is_first: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The inputs of `observe`. They do not depend on the state, so a sequence computes them at once."""
        keep = 1 - is_first.float()[:, None]
        embed_input = self.posterior_input.partial(embed, self.deter) + self.posterior_input.bias
        return keep, self.from_action(bounded(previous_action * keep)), embed_input

    def observe(
        self, state: Tensor, keep: Tensor, action_input: Tensor, embed_input: Tensor, uniform: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The next state, given its observation, and the posterior from which it was drawn."""
        deter = self._advance(state * keep, action_input)
        hidden = self.posterior_norm(self.posterior_input.partial(deter, 0) + embed_input)
        posterior = self._probs(self.posterior_output(hidden))
        return self._draw(deter, posterior, uniform), posterior

    def imagine(self, state: Tensor, action: Tensor, uniform: Tensor | None) -> Tensor:
        """The next state, without its observation."""
        deter = self._advance(state, self.from_action(bounded(action)))
        return self._draw(deter, self.prior(deter), uniform)

    def prior(self, deter: Tensor) -> Tensor:
        return self._probs(self.prior_network(deter))

    def pack(self, state: Tensor) -> dict[str, Tensor]:
        """States of any leading shape as the replay stores them, with one byte for each categorical variable."""
        stoch = state[..., self.deter :].unflatten(-1, (self.classes, self.variables))
        index = (stoch * torch.arange(self.classes, device=state.device)[:, None]).sum(-2)
        return {"deter": state[..., : self.deter], "stoch": index.to(torch.uint8)}

    def unpack(self, packed: dict[str, Tensor]) -> Tensor:
        return torch.cat([packed["deter"], one_hot(packed["stoch"].int(), self.classes).flatten(-2)], -1)

    def _advance(self, state: Tensor, action_input: Tensor) -> Tensor:
        deter, stoch = state.split([self.deter, self.stoch], -1)
        return self.cell(deter, stoch, action_input)

    def _probs(self, logits: Tensor) -> Tensor:
        return mixed_softmax(logits.unflatten(1, (self.classes, self.variables)), self.unimix)

    def _draw(self, deter: Tensor, probs: Tensor, uniform: Tensor | None) -> Tensor:
        return torch.cat([deter, sample_one_hot(probs, uniform).flatten(1)], -1)
