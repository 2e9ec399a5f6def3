"""The recurrent state-space model. A state is one tensor, the feature [h; flat z]."""

import torch
from torch import Tensor, nn

from sb3_dreamer.nn.layers import MLP, Linear, NormAct, Style
from sb3_dreamer.settings import ModelSettings
from sb3_dreamer.world.cells import CELLS
from sb3_dreamer.world.latents import LATENTS


def bounded(action: Tensor) -> Tensor:
    """An action cut to [-1, 1], as the environment gets it, with a gradient that survives the cut."""
    return action / action.detach().abs().clamp(min=1)


class RSSM(nn.Module):
    """Every method takes rows, (N, ...). `noise` is from `latent.noise`, or None for the stochastic state's mode.

    Priors and posteriors are the networks' raw outputs, which `latent` reads.
    """

    def __init__(self, action_size: int, embed_size: int, settings: ModelSettings, style: Style) -> None:
        super().__init__()
        self.latent = LATENTS[settings.latent](settings)
        self.deter, self.stoch = settings.deter, self.latent.size
        self.cell = CELLS[settings.cell](self.stoch, action_size, settings, style)
        self.prior = MLP(self.deter, settings.hidden, settings.prior_layers, style, self.latent.width)
        self.posterior_input = Linear(self.deter + embed_size, settings.hidden)
        self.posterior_norm = NormAct(settings.hidden, style)
        self.posterior_output = Linear(settings.hidden, self.latent.width)

    def prepare(self, previous_action: Tensor, embed: Tensor, is_first: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The inputs of `observe`. They do not depend on the state, so a sequence computes them at once."""
        keep = (~is_first)[:, None].float()
        embed_input = self.posterior_input.partial(embed, self.deter, self.posterior_input.bias)
        return keep, self.cell.prepare(bounded(previous_action * keep)), embed_input

    def observe(
        self, state: Tensor, keep: Tensor, action_input: Tensor, embed_input: Tensor, noise: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The next state, given its observation, and the posterior from which it was drawn."""
        deter = self.cell(state * keep, action_input)
        posterior = self.posterior_output(self.posterior_norm(self.posterior_input.partial(deter, 0, embed_input)))
        return torch.cat([deter, self.latent.sample(posterior, noise)], -1), posterior

    def imagine(self, state: Tensor, action: Tensor, noise: Tensor | None) -> Tensor:
        """The next state, without its observation."""
        deter = self.cell(state, self.cell.prepare(bounded(action)))
        return torch.cat([deter, self.latent.sample(self.prior(deter), noise)], -1)

    def pack(self, state: Tensor) -> dict[str, Tensor]:
        """States of any leading shape as the replay stores them."""
        return {"deter": state[..., : self.deter], "stoch": self.latent.pack(state[..., self.deter :])}

    def unpack(self, packed: dict[str, Tensor]) -> Tensor:
        return torch.cat([packed["deter"], self.latent.unpack(packed["stoch"])], -1)
