"""The recurrent state-space model (RSSM).

The carry is what the RSSM hands from one step to the next: [h; flat z], as one tensor, so that a cell can take it in
one product. A feature is what heads, actors and critics read of it: the same numbers, after any dropout.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from sb3_dreamer.nn.distributions import one_hot
from sb3_dreamer.nn.layers import MLP, Linear, NormAct, Style
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.settings import ModelSettings
from sb3_dreamer.world.cells import CELLS
from sb3_dreamer.world.latents import LATENTS

Carry = Tensor


class PriorNoise(NamedTuple):
    """The random numbers of imagined steps, as (steps, N, ...) or for one step. Without any, modes are taken."""

    latent: Tensor | None = None
    member: Tensor | None = None
    """Which of several priors predicts."""

    def at(self, step: int) -> "PriorNoise":
        return PriorNoise(*(None if x is None else x[step] for x in self))


def bounded(action: Tensor) -> Tensor:
    """An action cut to [-1, 1], as the environment gets it, with a gradient that survives the cut."""
    return action / action.detach().abs().clamp(min=1)


class RSSM(nn.Module):
    """Every method takes rows, (N, ...). `noise` is from `latent.noise`, or None for the stochastic state's mode.

    Priors and posteriors are the networks' raw outputs, which `latent` reads.
    """

    def __init__(self, action_size: int, embed_size: int, settings: ModelSettings, style: Style) -> None:
        super().__init__()
        self.settings, self.latent = settings, LATENTS[settings.latent](settings)
        self.deter, self.stoch = settings.deter, self.latent.size
        self.cell = CELLS[settings.cell](self.stoch, action_size, settings, style)
        self.priors = nn.ModuleList(
            MLP(self.deter, settings.hidden, settings.prior_layers, style, self.latent.width)
            for _ in range(settings.priors)
        )
        self.posterior_deter = self.deter if settings.posterior_reads_state else 0
        self.posterior_input = Linear(self.posterior_deter + embed_size, settings.hidden)
        self.posterior_norm = NormAct(settings.hidden, style)
        self.posterior = MLP(settings.hidden, settings.hidden, settings.posterior_layers - 1, style, self.latent.width)

    def prepare(self, previous_action: Tensor, embed: Tensor, is_first: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The inputs of `observe`. They do not depend on the state, so a sequence computes them at once."""
        keep = (~is_first)[:, None].float()
        embed_input = self.posterior_input.partial(embed, self.posterior_deter, self.posterior_input.bias)
        return keep, self.cell.prepare(bounded(previous_action * keep)), embed_input

    def observe(
        self, carry: Carry, keep: Tensor, action_input: Tensor, embed_input: Tensor, noise: Tensor | None
    ) -> tuple[Carry, Tensor]:
        """The next carry, given its observation, and the posterior from which it was drawn."""
        deter = self.cell(carry * keep, action_input)
        hidden = self.posterior_input.partial(deter, 0, embed_input) if self.posterior_deter else embed_input
        posterior = self.posterior(self.posterior_norm(hidden))
        return torch.cat([deter, self.latent.sample(posterior, noise)], -1), posterior

    def imagine(self, carry: Carry, action: Tensor, noise: Tensor | None, member: Tensor | None = None) -> Carry:
        """The next carry, without its observation."""
        deter = self.cell(carry, self.cell.prepare(bounded(action)))
        return torch.cat([deter, self.latent.sample(self.prior(deter, member), noise)], -1)

    def prior_noise(self, runtime: Runtime, steps: int, rows: int) -> PriorNoise:
        return PriorNoise(self.latent.noise(runtime, steps, rows), self.draw_members(runtime, steps, rows))

    def prior(self, deter: Tensor, member: Tensor | None = None) -> Tensor:
        """The prior of each row's `member`, (N,), or of the first."""
        if member is None:
            return self.priors[0](deter)
        chosen = one_hot(member, len(self.priors))[..., None]
        return (torch.stack([prior(deter) for prior in self.priors]) * chosen).sum(0)

    def draw_members(self, runtime: Runtime, steps: int, rows: int) -> Tensor | None:
        """(steps, rows): one of the priors for all rows of each step, or None if there is no choice."""
        count = len(self.priors)
        return None if count == 1 else (runtime.uniform(steps, 1) * count).floor().repeat(1, rows)

    def pack(self, carry: Carry) -> dict[str, Tensor]:
        """Carries of any leading shape as the replay stores them."""
        return {"deter": carry[..., : self.deter], "stoch": self.latent.pack(carry[..., self.deter :])}

    def unpack(self, packed: dict[str, Tensor]) -> Carry:
        return torch.cat([packed["deter"], self.latent.unpack(packed["stoch"])], -1)

    def losses(
        self, feature: Tensor, posterior: Tensor, members: Tensor | None
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Weighted (N,) terms that draw prior and posterior together (KL balancing with free bits), and metrics."""
        s, prior = self.settings, self.prior(feature[:, : self.deter], members)
        pairs = {"prior": (posterior.detach(), prior), "posterior": (posterior, prior.detach())}
        kl = {name: self.latent.kl(*pair[:: -1 if s.reverse_kl else 1]) for name, pair in pairs.items()}
        floored = {
            name: (x.mean().expand_as(x) if s.free_nats_on_mean else x).clamp(min=s.free_nats) for name, x in kl.items()
        }
        losses = {"prior": s.prior_scale * floored["prior"], "posterior": s.posterior_scale * floored["posterior"]}
        entropy = self.latent.entropy(posterior if s.posterior_entropy_scale else posterior.detach())
        if s.posterior_entropy_scale:
            losses["posterior_entropy"] = -s.posterior_entropy_scale * entropy
        return losses, {"kl": kl["prior"].detach().mean(), "posterior_entropy": entropy.detach().mean()}
