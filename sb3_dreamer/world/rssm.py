"""The recurrent state-space model (RSSM).

The carry is what the RSSM hands from one step to the next: [h; flat z], as one tensor, so that a cell can take it in
one product. A feature is what heads, actors and critics read of it: the same numbers, after any dropout.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sb3_dreamer.config import ModelSettings
from sb3_dreamer.nn.distributions import one_hot
from sb3_dreamer.nn.layers import MLP, Linear, NormAct, Style
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.world.cells import CELLS
from sb3_dreamer.world.inputs import Inputs
from sb3_dreamer.world.latents import LATENTS
from sb3_dreamer.world.specs import Observed

Carry = Tensor


class PriorNoise(NamedTuple):
    """The random numbers of imagined steps, as (steps, N, ...) or for one step. Without any, modes are taken."""

    latent: Tensor | None = None
    member: Tensor | None = None
    """Which of several priors predicts."""
    shared: Tensor | None = None
    """The draws through which the prior's variables vary together."""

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
        self.deter, self.stoch, self.shared = settings.deter, self.latent.size, settings.shared_noise
        self.cell = CELLS[settings.cell](self.stoch, action_size, settings, style)
        self.priors = nn.ModuleList(
            MLP(self.deter + self.shared, settings.hidden, settings.prior_layers, style, self.latent.width)
            for _ in range(settings.priors)
        )
        self.posterior_deter = self.deter if settings.posterior_reads_state else 0
        self.posterior_input = Linear(self.posterior_deter + embed_size, settings.hidden)
        self.posterior_norm = NormAct(settings.hidden, style)
        self.posterior = MLP(settings.hidden, settings.hidden, settings.posterior_layers - 1, style, self.latent.width)
        self.shared_posterior = (
            MLP(self.deter + self.stoch, settings.hidden, 1, style, 2 * self.shared) if self.shared else None
        )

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

    def imagine(
        self,
        carry: Carry,
        action: Tensor,
        noise: Tensor | None,
        member: Tensor | None = None,
        shared: Tensor | None = None,
    ) -> Carry:
        """The next carry, without its observation. The last three arguments are one step of a `PriorNoise`."""
        deter = self.cell(carry, self.cell.prepare(bounded(action)))
        return torch.cat([deter, self.latent.sample(self.prior(deter, member, shared), noise)], -1)

    def prior_noise(self, runtime: Runtime, steps: int, rows: int) -> PriorNoise:
        latent, member = self.latent.noise(runtime, steps, rows), self.draw_members(runtime, steps, rows)
        return PriorNoise(latent, member, self.draw_shared(runtime, steps, rows))

    def draw_shared(self, runtime: Runtime, steps: int, rows: int) -> Tensor | None:
        return runtime.normal(steps, rows, self.shared) if self.shared else None

    def prior(self, deter: Tensor, member: Tensor | None = None, shared: Tensor | None = None) -> Tensor:
        """The prior of each row's `member`, (N,), or of the first, given the `shared` draws or their mode."""
        if self.shared:
            deter = F.pad(deter, (0, self.shared)) if shared is None else torch.cat([deter, shared], -1)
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

    def window_losses(self, observed: Observed, inputs: Inputs, runtime: Runtime) -> dict[str, Tensor]:
        """A subclass's further (T, B) terms. It may also defer moves of its running statistics."""
        return {}

    def validate(self, observed: Observed) -> None:
        """Lets a subclass score itself on the `fresh` windows, which it has not been trained on."""

    def infer_shared_noise(
        self, deter: Tensor, posterior: Tensor, noise: Tensor | None
    ) -> tuple[Tensor | None, Tensor | float]:
        """The shared draws that would have led the prior to this posterior, and their cost in nats.

        With that cost, the divergence is a variational bound on the one from the prior over all draws.
        """
        if self.shared_posterior is None:
            return None, 0.0
        s, seen = self.settings, self.latent.mean(posterior)
        # The balance of the two divergences holds on this path too.
        seen = seen.detach().lerp(seen, min(s.posterior_scale / max(s.prior_scale, 1e-8), 1))
        mean, spread = self.shared_posterior(torch.cat([deter, seen], -1)).chunk(2, -1)
        std = torch.sigmoid(spread) + 0.01
        cost = 0.5 * (mean.square() + std.square() - 1).sum(-1) - std.log().sum(-1)
        return mean if noise is None else torch.addcmul(mean, std, noise), cost

    def losses(
        self, feature: Tensor, posterior: Tensor, members: Tensor | None, noise: Tensor | None = None
    ) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
        """Weighted (N,) terms that draw prior and posterior together (KL balancing with free bits), and metrics."""
        s, deter = self.settings, feature[:, : self.deter]
        shared, cost = self.infer_shared_noise(deter, posterior, noise)
        prior = self.prior(deter, members, shared)
        pairs = {"prior": (posterior.detach(), prior), "posterior": (posterior, prior.detach())}
        kl = {name: self.latent.kl(*pair[:: -1 if s.reverse_kl else 1]) for name, pair in pairs.items()}
        kl["prior"] = kl["prior"] + cost
        floored = {
            name: (x.mean().expand_as(x) if s.free_nats_on_mean else x).clamp(min=s.free_nats) for name, x in kl.items()
        }
        losses = {"prior": s.prior_scale * floored["prior"], "posterior": s.posterior_scale * floored["posterior"]}
        entropy = self.latent.entropy(posterior if s.posterior_entropy_scale else posterior.detach())
        if s.posterior_entropy_scale:
            losses["posterior_entropy"] = -s.posterior_entropy_scale * entropy
        return losses, {"kl": kl["prior"].detach().mean(), "posterior_entropy": entropy.detach().mean()}
