"""What holds an actor to recorded data: a clone of whoever chose the recorded actions."""

import torch
from torch import Tensor, nn

from sb3_dreamer.behavior.actor import Actor, with_task
from sb3_dreamer.behavior.imagination import Imagined
from sb3_dreamer.nn.layers import MLP, frozen
from sb3_dreamer.settings import Settings
from sb3_dreamer.world.inputs import flat_width
from sb3_dreamer.world.model import Named, WorldModel
from sb3_dreamer.world.rssm import bounded
from sb3_dreamer.world.specs import Observed, Sizes

_MIN_STD, _MAX_LOG_STD = 0.1, 3.0
# A lone parameter would otherwise take thousands of updates to cross its range.
_SPREAD_PACE = 10


class DataPolicy(nn.Module):
    """The behaviour policy of offline RL: truncated normals for continuous numbers, and categoricals for choices.

    An actor pays for actions that are unlikely under it. So random data leaves the actor nearly free, and an expert's
    holds it close: in each case to where the world model has seen what happens.

    It reads the observation if that is flat and can be decoded in imagination, and otherwise the state. A state knows
    the previous action, and a clone that reads it learns to repeat that.
    """

    def __init__(self, sizes: Sizes, settings: Settings) -> None:
        super().__init__()
        self.spec, self.scale = sizes.action, settings.actor_critic_kwargs.offline_scale
        specs, layers = sizes.observations, settings.policy_kwargs.actor_layers
        decodes = settings.representation == "reconstruction" and all(spec.kind != "image" for spec in specs.values())
        self.keys = list(specs) if decodes else []
        inputs = sum(map(flat_width, specs.values())) if decodes else sizes.feature
        self.mlp = MLP(inputs, sizes.units, layers, sizes.style, self.spec.size, 0.01)
        # One for all states. Otherwise the actor would be free where the clone is poor, which is where data is thin.
        self.spread = nn.Parameter(torch.zeros(self.spec.continuous), requires_grad=self.spec.continuous > 0)

    def surprise(self, seen: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """(...): the negative log-likelihood of encoded actions, and their squared distance from the mean.

        Only the second trains the mean, which the likelihood of a truncated normal would push beyond the bounds.
        """
        count, choices = self.spec.continuous, self.spec.size - self.spec.continuous
        mean, logits = self.mlp(seen).split([count, choices], -1)
        numbers, chosen = bounded(action).split([count, choices], -1)
        centre, std = mean.detach().clamp(-1, 1), _MIN_STD + (_SPREAD_PACE * self.spread).clamp(max=_MAX_LOG_STD).exp()
        # Cut to the bounds, a wide normal is flat. Uncut, it would pull towards the middle of uniform actions.
        mass = torch.special.ndtr((1 - centre) / std) - torch.special.ndtr((-1 - centre) / std)
        terms = [0.5 * ((numbers - centre) / std).square() + (std * mass).log()]
        for group, one_hot in zip(self.spec.choices(logits), self.spec.choices(chosen), strict=True):
            terms.append(-(one_hot * group.log_softmax(-2)).sum(-2))
        return torch.cat(terms, -1).sum(-1), (numbers - mean).square().sum(-1)

    def losses(self, world: WorldModel, actor: Actor, observed: Observed, imagined: Imagined) -> Named:
        """The term that trains this clone, and the one that holds the actor to it in imagination."""
        batch, rows = observed.batch, imagined.feature[:-1].detach().flatten(0, 1)
        with torch.no_grad():
            real = self._joined(observed.inputs) if self.keys else observed.feature.detach()
            dreamt = self._joined(world.representation.decode(rows)) if self.keys else rows
        surprise, error = self.surprise(real[:-1], batch.previous_action[1:])
        # An episode's last row has no action.
        cloning = (surprise + 0.5 * error / _MIN_STD**2) * ~batch.is_first[1:]
        # The actor's mode: the noise that it needs in order to learn is no part of what it will do.
        mode = actor.act(with_task(rows, None, actor.task_size), None, world.legal(rows))
        with frozen(self):
            straying = self.surprise(dreamt, mode)[0].view_as(imagined.survival)
        return {"cloning": cloning, "straying": self.scale * imagined.survival * straying}

    def _joined(self, inputs: Named) -> Tensor:
        return torch.cat([inputs[key] for key in self.keys], -1)
