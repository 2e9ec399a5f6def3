"""Distributions over short sequences of actions."""

import math

import torch
from torch import Tensor, nn

from sb3_dreamer.nn.distributions import one_hot, sample_one_hot
from sb3_dreamer.nn.layers import MLP, Dense, Linear
from sb3_dreamer.world.specs import ActionSpec, Sizes


class Choices:
    """Actions as one-hot choices alone: a continuous number is the one of `bins` equal intervals that it lies in.

    So a distribution can be exactly uniform or have several modes, and an action holds finite information.
    """

    def __init__(self, spec: ActionSpec, bins: int) -> None:
        self.continuous, self.bins, self.interval = spec.continuous, bins, 2 / bins
        self.groups = ((bins, spec.continuous), *spec.groups) if spec.continuous else spec.groups
        self.widths = [classes * variables for classes, variables in self.groups]
        self.variables = spec.continuous + spec.variables
        self.log_count = sum(variables * math.log(classes) for classes, variables in self.groups)

    def of(self, action: Tensor) -> Tensor:
        index = ((action[..., : self.continuous] + 1) / self.interval).floor().clamp(0, self.bins - 1)
        return torch.cat([one_hot(index, self.bins).flatten(-2), action[..., self.continuous :]], -1)

    def action(self, choice: Tensor, uniform: Tensor) -> Tensor:
        """The inverse of `of`. `uniform` places each continuous number within its interval."""
        width = self.bins * self.continuous
        index = choice[..., :width].unflatten(-1, (self.bins, self.continuous)).argmax(-2)
        return torch.cat([(index + uniform) * self.interval - 1, choice[..., width:]], -1)

    def _split(self, logits: Tensor) -> list[Tensor]:
        return [x.unflatten(-1, group) for x, group in zip(logits.split(self.widths, -1), self.groups, strict=True)]

    def log_prob(self, logits: Tensor, choice: Tensor) -> Tensor:
        return (torch.cat([x.log_softmax(-2).flatten(-2) for x in self._split(logits)], -1) * choice).sum(-1)

    def sample(self, logits: Tensor, uniform: Tensor) -> Tensor:
        pairs = zip(self._split(logits), uniform.split([variables for _, variables in self.groups], -1), strict=True)
        return torch.cat([sample_one_hot(x.softmax(-2), draws).flatten(-2) for x, draws in pairs], -1)


class _Memory(nn.Module):
    """A GRU over the choices so far."""

    def __init__(self, inputs: int, size: int, outputs: int) -> None:
        super().__init__()
        self.size, self.from_choice, self.from_state = size, Linear(inputs, 3 * size), Linear(size, 3 * size)
        self.output = Linear(size, outputs)

    def forward(self, state: Tensor | None, choice: Tensor) -> Tensor:
        state = choice.new_zeros(len(choice), self.size) if state is None else state
        new, old = self.from_choice(choice).chunk(3, -1), self.from_state(state).chunk(3, -1)
        candidate = torch.tanh(new[0] + torch.sigmoid(new[1] + old[1]) * old[0])
        return torch.lerp(candidate, state, torch.sigmoid(new[2] + old[2]))


class Plans(nn.Module):
    """Emits `steps` choices one by one, given a context. It starts out uniform."""

    def __init__(self, context: int, choices: Choices, steps: int, sizes: Sizes) -> None:
        super().__init__()
        self.choices, width = choices, sum(choices.widths)
        self.context = Dense(context, sizes.units, sizes.style)
        self.memory = _Memory(width, -(-sizes.units // 4), sizes.units) if steps > 1 else None
        self.logits = MLP(sizes.units, sizes.units, 1, sizes.style, width, scale=0.0)

    def _run(self, context: Tensor, given: Tensor, draw: bool) -> tuple[Tensor, Tensor]:
        hidden = context = self.context(context)
        state, logits = None, []
        chosen: list[Tensor] = []
        for row in given:
            if chosen and self.memory is not None:
                state = self.memory(state, chosen[-1])
                hidden = context + self.memory.output(state)
            logits.append(self.logits(hidden))
            chosen.append(self.choices.sample(logits[-1], row) if draw else row)
        return torch.stack(logits), torch.stack(chosen)

    def sample(self, context: Tensor, uniform: Tensor) -> Tensor:
        """(steps, N, ...) choices, from (steps, N, variables) draws."""
        return self._run(context, uniform, draw=True)[1]

    def log_prob(self, context: Tensor, chosen: Tensor) -> Tensor:
        """(N,): of whole sequences. Each step is shown the given choices before it, never its own guesses."""
        return self.choices.log_prob(*self._run(context, chosen, draw=False)).sum(0)
