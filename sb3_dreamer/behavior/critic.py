"""The critic of one stream of rewards."""

import torch
from torch import Tensor, nn

from sb3_dreamer.behavior.returns import ReturnScale, RewardScale
from sb3_dreamer.behavior.target_network import TargetNetwork
from sb3_dreamer.config import Settings
from sb3_dreamer.nn.layers import MLP
from sb3_dreamer.nn.outputs import make_output
from sb3_dreamer.world.specs import Sizes


class Critic(nn.Module):
    """A value network, its target network, and the scales of its rewards and returns."""

    def __init__(self, sizes: Sizes, settings: Settings) -> None:
        super().__init__()
        policy, model, options = settings.policy_kwargs, settings.model_kwargs, settings.actor_critic_kwargs
        self.settings, self.output = options, make_output(options.critic_output, model.bins, model.bin_limit)
        inputs = sizes.feature + policy.task_size
        self.online = MLP(inputs, sizes.units, policy.critic_layers, sizes.style, self.output.size, scale=0.0)
        self.slow = TargetNetwork(self.online, options) if options.slow_scale or options.slow_targets else None
        self.return_scale = ReturnScale()
        self.reward_scale = RewardScale(options.reward_momentum) if options.reward_momentum < 1 else None

    def reset_scales(self) -> None:
        self.return_scale.percentiles.zero_()
        self.output.reset()
        if self.reward_scale is not None:
            self.reward_scale.size.fill_(1)

    def track(self, returns: Tensor) -> None:
        """Tells the output of new targets, and of where they may go as the actor learns: towards 0, or further out."""
        returns = returns.detach().flatten()
        self.output.track(torch.cat([factor * returns for factor in (0, 0.25, 0.5, 1, 2)]))

    def value(self, feature: Tensor) -> Tensor:
        return self.output.mean(self.online(feature))

    def target(self, feature: Tensor) -> Tensor:
        """The value from which returns bootstrap."""
        network = self.slow if self.slow and self.settings.slow_targets else self.online
        return self.output.mean(network(feature))

    def errors(self, feature: Tensor, returns: Tensor) -> Tensor:
        """(N,): the loss against the returns, and against the target network's value."""
        if not (self.slow and self.settings.slow_scale):
            return self.output.loss(self.online(feature), returns[:, None])[:, 0]
        slow = self.output.mean(self.slow(feature.detach()))
        own, steadying = self.output.loss(self.online(feature), torch.stack([returns, slow], -1)).unbind(-1)
        return own + self.settings.slow_scale * steadying
