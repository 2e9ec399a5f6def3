"""Rollouts of an actor inside the world model."""

from typing import NamedTuple

import torch
from torch import Tensor

from sb3_dreamer.behavior.actor import Actor, action_noise
from sb3_dreamer.nn.layers import frozen
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.settings import Settings
from sb3_dreamer.world.model import WorldModel
from sb3_dreamer.world.rssm import RSSM


class Imagined(NamedTuple):
    """Row t of an (H, N, ...) tensor belongs to the step from state t to state t + 1."""

    feature: Tensor
    """(H + 1, N, F), with the starts in row 0."""
    action: Tensor
    log_prob: Tensor
    entropy: Tensor
    reward: Tensor
    """The task's reward on arriving at state t + 1."""
    discount: Tensor
    """The discount on arriving at state t + 1."""
    survival: Tensor
    """The product of the discounts of states 0 to t, without a gradient."""


def follows_dynamics(actor: Actor, settings: Settings) -> bool:
    """Whether the actor's gradient is taken through the dynamics, and not by REINFORCE."""
    gradient = settings.actor_critic_kwargs.gradient
    return gradient == "dynamics" or (gradient == "auto" and not actor.spec.groups)


def imagine(world: WorldModel, actor: Actor, observed: Tensor, settings: Settings, runtime: Runtime) -> Imagined:
    """Rolls out from (T, B, F) posterior states. No gradient reaches them, or the world model's parameters.

    With the dynamics gradient, later states and rewards pass gradients through the dynamics to earlier actions.
    They also pass through the later actions. Without that feedback they explode around an unstable equilibrium.
    """
    horizon, differentiable = settings.horizon, follows_dynamics(actor, settings)
    start = observed[:: settings.actor_critic_kwargs.start_stride].flatten(0, 1)
    noise = action_noise(actor.spec, runtime, horizon, len(start))
    latent_noise = world.rssm.latent.noise(runtime, horizon, len(start))
    # The first step asks for a gradient as the later ones do, so that one compiled graph serves them all.
    states, choices = [start.detach().requires_grad_(differentiable)], []
    with frozen(world.rssm, world.reward_head, world.continue_head):
        for draws in zip(noise, latent_noise, strict=True):
            state, *choice = runtime.run_step(_step, world.rssm, actor, states[-1], *draws, differentiable)
            states.append(state)
            choices.append(choice)
        feature = torch.stack(states)
        predictions = runtime.run_rows(world.predict, feature.flatten(0, 1), floats_per_row=start.shape[1])
    reward, discount = (x.view(horizon + 1, -1) for x in predictions)
    action, *distribution = map(torch.stack, zip(*choices, strict=True))
    log_prob, entropy = actor.score(distribution, action)
    return Imagined(feature, action, log_prob, entropy, reward[1:], discount[1:], discount[:-1].detach().cumprod(0))


def _step(
    rssm: RSSM, actor: Actor, state: Tensor, noise: Tensor, latent_noise: Tensor, differentiable: bool
) -> tuple[Tensor, ...]:
    distribution = actor(state)
    with torch.set_grad_enabled(differentiable and torch.is_grad_enabled()):
        action = actor.sample(distribution, noise)
        return rssm.imagine(state, action, latent_noise), action, *distribution
