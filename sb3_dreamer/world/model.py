"""The world model and its loss."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from sb3_dreamer.nn.layers import MLP, Style
from sb3_dreamer.nn.outputs import make_output
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.nn.scan import scan
from sb3_dreamer.settings import Settings
from sb3_dreamer.world.encoder import Encoder
from sb3_dreamer.world.inputs import Inputs, flat_width
from sb3_dreamer.world.reconstruction import Reconstruction
from sb3_dreamer.world.representation import Representation
from sb3_dreamer.world.rssm import RSSM
from sb3_dreamer.world.specs import ActionSpec, Batch, ObservationSpec, Observed, Sizes

REPRESENTATIONS: dict[str, type[Representation]] = {"reconstruction": Reconstruction}

Named = dict[str, Tensor]


class WorldModel(nn.Module):
    def __init__(self, observations: dict[str, ObservationSpec], action: ActionSpec, settings: Settings) -> None:
        super().__init__()
        self.settings = settings.model_kwargs
        # γ is either in what the continue head learns, or applied to what it predicts.
        self.label_gamma = settings.gamma if self.settings.learn_discount else 1.0
        self.outer_gamma = 1.0 if self.settings.learn_discount else settings.gamma
        policy, model = settings.policy_kwargs, self.settings
        units, layers, style = policy.units, model.head_layers, Style(policy.norm, policy.activation)
        self.inputs = Inputs(observations, policy.standardize)
        self.encoder = Encoder(observations, policy, style)
        self.rssm = RSSM(action.size, self.encoder.size, model, style)
        self.sizes = Sizes(observations, action, self.encoder.size, self.rssm.deter, self.rssm.stoch, units, style)
        self.reward_output = make_output(model.reward_output, model.bins, model.bin_limit)
        self.reward_head = MLP(self.sizes.feature, units, layers, style, self.reward_output.size, scale=0.0)
        self.continue_head = MLP(self.sizes.feature, units, layers, style, 1)
        choice = settings.representation
        representation = REPRESENTATIONS[choice] if isinstance(choice, str) else choice
        self.representation: Representation = representation(self.sizes, settings, **settings.representation_kwargs)

    def step(
        self, state: Tensor, previous_action: Tensor, observation: Named, is_first: Tensor, noise: Tensor | None
    ) -> Tensor:
        """The posterior state after one more observation, for (N, ...) rows."""
        step_inputs = self.rssm.prepare(previous_action, self.encoder(self.inputs(observation)), is_first)
        return self.rssm.observe(state, *step_inputs, noise)[0]

    def observe(self, batch: Batch, runtime: Runtime) -> Observed:
        """The posterior states of whole windows."""
        shape = batch.reward.shape
        observation = {key: x.flatten(0, 1) for key, x in batch.observation.items()}
        rows = observation, batch.previous_action.flatten(0, 1), batch.is_first.flatten()
        width = sum(map(flat_width, self.sizes.observations.values()))
        prepared = runtime.run_rows(self._prepare, *rows, floats_per_row=width)
        inputs, embed, *step_inputs = tree_map(lambda x: x.unflatten(0, shape), prepared)
        noise = self.rssm.latent.noise(runtime, *shape)
        feature, posterior = scan(self.rssm.observe, self.rssm, batch.start, (*step_inputs, noise), runtime)
        return Observed(batch, inputs, embed, feature, posterior)

    def _prepare(self, observation: Named, previous_action: Tensor, is_first: Tensor) -> tuple[Any, ...]:
        inputs = self.inputs(observation)
        embed = self.encoder(inputs)
        return inputs, embed, *self.rssm.prepare(previous_action, embed, is_first)

    def predict(self, feature: Tensor) -> tuple[Tensor, Tensor]:
        """The reward on arriving at each state, and its discount: γ times the chance that it is not terminal."""
        discount = self.outer_gamma * torch.sigmoid(self.continue_head(feature)[..., 0])
        return self.reward_output.mean(self.reward_head(feature)), discount

    def losses(self, observed: Observed, runtime: Runtime) -> tuple[Named, Named]:
        """Weighted loss terms, and metrics."""
        rows = observed.feature, observed.posterior, observed.batch.reward, observed.batch.is_terminal
        losses, metrics = runtime.run(self._latent_losses, *(x.flatten(0, 1) for x in rows))
        return self.representation.losses(observed, runtime) | losses, metrics

    def _latent_losses(
        self, feature: Tensor, posterior: Tensor, reward: Tensor, is_terminal: Tensor
    ) -> tuple[Named, Named]:
        s, latent = self.settings, self.rssm.latent
        prior = self.rssm.prior(feature[:, : self.rssm.deter])
        prior_kl, posterior_kl = latent.kl(posterior.detach(), prior), latent.kl(posterior, prior.detach())
        reward_error = self.reward_output.loss(self.reward_head(feature), reward[:, None])
        discount = self.label_gamma * (1 - is_terminal.float())
        continue_error = F.binary_cross_entropy_with_logits(self.continue_head(feature)[:, 0], discount)
        losses = {
            "reward": s.reward_scale * reward_error.mean(),
            "continue": s.continue_scale * continue_error,
            "prior": s.prior_scale * prior_kl.clamp(min=s.free_nats).mean(),
            "posterior": s.posterior_scale * posterior_kl.clamp(min=s.free_nats).mean(),
        }
        return losses, {
            "kl": prior_kl.detach().mean(),
            "posterior_entropy": latent.entropy(posterior.detach()).mean(),
        }
