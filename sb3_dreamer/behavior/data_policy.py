"""What holds an actor to recorded data: a clone of whoever chose the recorded actions."""

import torch
from torch import Tensor, nn

from sb3_dreamer.behavior.actor import Actor, with_task
from sb3_dreamer.behavior.imagination import Imagined
from sb3_dreamer.config import Settings
from sb3_dreamer.nn import ranks
from sb3_dreamer.nn.layers import MLP, frozen
from sb3_dreamer.nn.moments import move_towards
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.world.inputs import Inputs, flat_width
from sb3_dreamer.world.model import Named, WorldModel
from sb3_dreamer.world.rssm import bounded
from sb3_dreamer.world.specs import Batch, Sizes

_MIN_STD, _MAX_LOG_STD = 0.1, 3.0
# A lone parameter would otherwise take thousands of updates to cross its range.
_SPREAD_PACE = 10
# In deviations of an observed number.
_MAX_NOISE = 0.2


class DataPolicy(nn.Module):
    """The behaviour policy of offline RL: truncated normals for continuous numbers, and categoricals for choices.

    An actor pays for actions that are unlikely under it. So random data leaves the actor nearly free, and an expert's
    holds it close: in each case to where the world model has seen what happens.

    It reads the observation if that is flat and can be decoded in imagination, and otherwise the state. A state knows
    the previous action, and a clone that reads it learns to repeat that.
    """

    explained: Tensor
    """A moving average of the share of the recorded actions' variance that the clone foresees."""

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
        self.register_buffer("explained", torch.zeros(()))

    def negative_log_likelihood(self, seen: Tensor, action: Tensor) -> tuple[Tensor, Tensor]:
        """The negative log-likelihood of encoded actions, (...), and the action that is expected, (..., A)."""
        count, choices = self.spec.continuous, self.spec.size - self.spec.continuous
        mean, logits = self.mlp(seen).split([count, choices], -1)
        numbers, chosen = bounded(action).split([count, choices], -1)
        # The likelihood of a truncated normal would push the mean beyond the bounds, so it does not train it.
        centre, std = mean.detach().clamp(-1, 1), _MIN_STD + (_SPREAD_PACE * self.spread).clamp(max=_MAX_LOG_STD).exp()
        # Cut to the bounds, a wide normal is flat. Uncut, it would pull towards the middle of uniform actions.
        mass = torch.special.ndtr((1 - centre) / std) - torch.special.ndtr((-1 - centre) / std)
        terms, expected = [0.5 * ((numbers - centre) / std).square() + (std * mass).log()], [mean]
        for group, one_hot in zip(self.spec.choices(logits), self.spec.choices(chosen), strict=True):
            terms.append(-(one_hot * group.log_softmax(-2)).sum(-2))
            expected.append(group.softmax(-2).flatten(-2))
        return torch.cat(terms, -1).sum(-1), torch.cat(expected, -1)

    def with_observation_noise(self, batch: Batch, inputs: Inputs, runtime: Runtime) -> Batch:
        """With noise on the observed numbers, the more so the better the clone foresees the actions.

        An expert's episode follows from its start. From such data alone, a world model learns to run on without
        looking, and its actor then does not notice that it has strayed.
        """
        observation, amount = dict(batch.observation), _MAX_NOISE * self.explained.square()
        for key in inputs.moments:
            if inputs.specs[key].kind == "vector" and not inputs.specs[key].is_goal:
                clean = inputs.encode(key, observation[key].flatten(0, 1))
                noisy = inputs.restore(key, clean + amount * runtime.normal(*clean.shape), exact=True)
                observation[key] = noisy.view_as(observation[key])
        return batch._replace(observation=observation)

    def cloning_loss(self, batch: Batch, inputs: Inputs, feature: Tensor, runtime: Runtime) -> Tensor:
        """(T - 1, B): the term that trains this clone, given a batch without added noise, and its states."""
        rows = {key: inputs.encode(key, batch.observation[key][:-1].flatten(0, 1)) for key in self.keys}
        seen = self._joined(rows) if self.keys else feature[:-1].detach().flatten(0, 1)
        # An episode's last row has no action.
        action, acted = bounded(batch.previous_action[1:]).flatten(0, 1), ~batch.is_first[1:]
        nll, expected = self.negative_log_likelihood(seen, action)
        error = (action - expected).square()
        runtime.defer(self._track, action, error, acted.flatten().float())
        return (nll + 0.5 * error[:, : self.spec.continuous].sum(-1) / _MIN_STD**2).view_as(acted) * acted

    def constraint_loss(self, world: WorldModel, actor: Actor, imagined: Imagined) -> Tensor:
        """(H, N): the behaviour constraint, which holds the actor to this clone."""
        rows = imagined.feature[:-1].detach().flatten(0, 1)
        with torch.no_grad():
            dreamt = self._joined(world.representation.decode(rows)) if self.keys else rows
        # The actor's mode: the noise that it needs in order to learn is no part of what it will do.
        mode = actor.act(with_task(rows, None, actor.task_size), None, world.legal(rows))
        with frozen(self):
            nll, _ = self.negative_log_likelihood(dreamt, mode)
        return self.scale * imagined.survival * nll.view_as(imagined.survival)

    def _track(self, action: Tensor, error: Tensor, counts: Tensor) -> None:
        deviation = (action - counts @ action / counts.sum()).square()
        left, whole = ranks.mean(torch.stack([error, deviation]).sum(-1) @ counts)
        move_towards(self.explained, (1 - left / whole).clamp(min=0), 0.02)

    def _joined(self, inputs: Named) -> Tensor:
        return torch.cat([inputs[key] for key in self.keys], -1)
