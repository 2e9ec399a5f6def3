"""What holds an actor to recorded data: a clone of whoever chose the recorded actions."""

import torch
from torch import Tensor, nn

from sb3_dreamer.behavior.actor import Actor, with_task
from sb3_dreamer.behavior.imagination import Imagined
from sb3_dreamer.nn.layers import MLP, frozen
from sb3_dreamer.settings import Settings
from sb3_dreamer.world.model import Named, WorldModel
from sb3_dreamer.world.rssm import bounded
from sb3_dreamer.world.specs import Observed, Sizes

_MIN_STD, _MAX_LOG_STD = 0.1, 3.0


class DataPolicy(nn.Module):
    """The behaviour policy of offline RL: truncated normals for continuous numbers, and categoricals for choices.

    An actor pays for actions that are unlikely under it. So random data leaves the actor nearly free, and an expert's
    holds it close: in each case to where the world model has seen what happens.
    """

    def __init__(self, sizes: Sizes, settings: Settings) -> None:
        super().__init__()
        self.spec, layers = sizes.action, settings.policy_kwargs.actor_layers
        self.scale = settings.actor_critic_kwargs.offline_scale
        self.mlp = MLP(sizes.feature, sizes.units, layers, sizes.style, self.spec.size + self.spec.continuous, 0.01)

    def surprise(self, feature: Tensor, action: Tensor) -> Tensor:
        """(...): the negative log-likelihood of encoded actions, without its constant."""
        count, choices = self.spec.continuous, self.spec.size - self.spec.continuous
        mean, spread, logits = self.mlp(feature).split([count, count, choices], -1)
        numbers, chosen = bounded(action).split([count, choices], -1)
        mean, std = mean.tanh(), _MIN_STD + spread.clamp(max=_MAX_LOG_STD).exp()
        # Cut to the bounds, a wide normal is flat. Uncut, it would pull towards the middle of uniform actions.
        mass = torch.special.ndtr((1 - mean) / std) - torch.special.ndtr((-1 - mean) / std)
        terms = [0.5 * ((numbers - mean) / std).square() + (std * mass).log()]
        for group, one_hot in zip(self.spec.choices(logits), self.spec.choices(chosen), strict=True):
            terms.append(-(one_hot * group.log_softmax(-2)).sum(-2))
        return torch.cat(terms, -1).sum(-1)

    def losses(self, world: WorldModel, actor: Actor, observed: Observed, imagined: Imagined) -> Named:
        """The term that trains this clone, and the one that holds the actor to it in imagination."""
        batch, rows = observed.batch, imagined.feature[:-1].detach().flatten(0, 1)
        # An episode's last row has no action.
        cloning = self.surprise(observed.feature[:-1].detach(), batch.previous_action[1:]) * ~batch.is_first[1:]
        # The actor's mode: the noise that it needs in order to learn is no part of what it will do.
        mode = actor.act(with_task(rows, None, actor.task_size), None, world.legal(rows))
        with frozen(self):
            straying = self.surprise(rows, mode).view_as(imagined.survival)
        return {"cloning": cloning, "straying": self.scale * imagined.survival * straying}
