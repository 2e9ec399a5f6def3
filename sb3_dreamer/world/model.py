"""The world model and its loss."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sb3_dreamer.nn.distributions import TwoHot, categorical_entropy, categorical_kl
from sb3_dreamer.nn.layers import MLP
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.nn.scan import scan
from sb3_dreamer.settings import Settings
from sb3_dreamer.world.encoder import Encoder
from sb3_dreamer.world.inputs import flat_width
from sb3_dreamer.world.reconstruction import Reconstruction
from sb3_dreamer.world.representation import Representation
from sb3_dreamer.world.rssm import RSSM
from sb3_dreamer.world.specs import ActionSpec, Batch, ObservationSpec, Observed, Sizes

REPRESENTATIONS: dict[str, type[Representation]] = {"reconstruction": Reconstruction}

Named = dict[str, Tensor]


class WorldModel(nn.Module):
    def __init__(self, observations: dict[str, ObservationSpec], action: ActionSpec, settings: Settings) -> None:
        super().__init__()
        self.settings, self.gamma = settings.model_kwargs, settings.gamma
        units, layers = settings.policy_kwargs.units, self.settings.head_layers
        self.encoder = Encoder(observations, settings.policy_kwargs)
        self.rssm = RSSM(action.size, self.encoder.size, self.settings)
        self.sizes = Sizes(observations, action, self.encoder.size, self.rssm.deter, self.rssm.stoch, units)
        self.two_hot = TwoHot(self.settings.bins, self.settings.bin_limit)
        self.reward_head = MLP(self.sizes.feature, units, layers, self.settings.bins, scale=0.0)
        self.continue_head = MLP(self.sizes.feature, units, layers, 1)
        choice = settings.representation
        representation = REPRESENTATIONS[choice] if isinstance(choice, str) else choice
        self.representation: Representation = representation(self.sizes, settings, **settings.representation_kwargs)

    def step(
        self, state: Tensor, previous_action: Tensor, observation: Named, is_first: Tensor, uniform: Tensor | None
    ) -> Tensor:
        """The posterior state after one more observation, for (N, ...) rows."""
        inputs = self.rssm.prepare(previous_action, self.encoder(observation), is_first)
        return self.rssm.observe(state, *inputs, uniform)[0]

    def observe(self, batch: Batch, runtime: Runtime) -> Observed:
        """The posterior states of whole windows."""
        shape = batch.reward.shape
        observation = {key: x.flatten(0, 1) for key, x in batch.observation.items()}
        rows = observation, batch.previous_action.flatten(0, 1), batch.is_first.flatten()
        width = sum(map(flat_width, self.sizes.observations.values()))
        embed, *inputs = (x.unflatten(0, shape) for x in runtime.run_rows(self._prepare, *rows, floats_per_row=width))
        uniform = runtime.uniform(*shape, self.rssm.variables)
        feature, posterior = scan(self.rssm.observe, self.rssm, batch.start, (*inputs, uniform), runtime)
        return Observed(batch, embed, feature, posterior)

    def _prepare(self, observation: Named, previous_action: Tensor, is_first: Tensor) -> tuple[Tensor, ...]:
        embed = self.encoder(observation)
        return embed, *self.rssm.prepare(previous_action, embed, is_first)

    def predict(self, feature: Tensor) -> tuple[Tensor, Tensor]:
        """The reward on arriving at each state, and its discount: γ times the chance that it is not terminal."""
        return self.two_hot.mean(self.reward_head(feature)), torch.sigmoid(self.continue_head(feature)[..., 0])

    def losses(self, observed: Observed, runtime: Runtime) -> tuple[Named, Named]:
        """Weighted loss terms, and metrics."""
        rows = observed.feature, observed.posterior, observed.batch.reward, observed.batch.is_terminal
        losses, metrics = runtime.run(self._latent_losses, *(x.flatten(0, 1) for x in rows))
        return self.representation.losses(observed, runtime) | losses, metrics

    def _latent_losses(
        self, feature: Tensor, posterior: Tensor, reward: Tensor, is_terminal: Tensor
    ) -> tuple[Named, Named]:
        s = self.settings
        prior = self.rssm.prior(feature[:, : self.rssm.deter])
        prior_kl, posterior_kl = categorical_kl(posterior.detach(), prior), categorical_kl(posterior, prior.detach())
        reward_error = self.two_hot.loss(self.reward_head(feature), self.two_hot.encode(reward))
        discount = self.gamma * (1 - is_terminal.float())
        continue_error = F.binary_cross_entropy_with_logits(self.continue_head(feature)[:, 0], discount)
        losses = {
            "reward": s.reward_scale * reward_error.mean(),
            "continue": s.continue_scale * continue_error,
            "prior": s.prior_scale * prior_kl.clamp(min=s.free_nats).mean(),
            "posterior": s.posterior_scale * posterior_kl.clamp(min=s.free_nats).mean(),
        }
        return losses, {
            "kl": prior_kl.detach().mean(),
            "posterior_entropy": categorical_entropy(posterior.detach()).mean(),
        }
