"""Recurrent cells: a state [h; z] and an action to the next h, for (N, ...) rows."""

from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from sb3_dreamer.nn.layers import BlockLinear, Dense, Linear, NormAct, Style
from sb3_dreamer.settings import ModelSettings


def _tanh(x: Tensor) -> Tensor:
    # The CPU's own kernel takes several times as long.
    return 2 * torch.sigmoid(2 * x) - 1


class Cell(nn.Module, ABC):
    def prepare(self, action: Tensor) -> Tensor:
        """What `forward` takes for an action. It does not depend on the state, so a sequence computes it at once."""
        return action

    @abstractmethod
    def forward(self, state: Tensor, action_input: Tensor) -> Tensor: ...


class BlockGRU(Cell):
    """DreamerV3's cell, whose recurrent weights are block-diagonal."""

    def __init__(self, stoch: int, action: int, settings: ModelSettings, style: Style) -> None:
        super().__init__()
        deter, hidden, self.blocks = settings.deter, settings.hidden, settings.blocks
        self.parts = [deter, stoch]
        self.from_action = Dense(action, hidden, style)
        self.from_deter = Dense(deter, hidden, style)
        self.from_stoch = Dense(stoch, hidden, style)
        self.mix = BlockLinear(deter, deter, self.blocks, shared=3 * hidden)
        self.norm = NormAct(deter, style)
        self.gates = BlockLinear(deter, 3 * deter, self.blocks)

    def prepare(self, action: Tensor) -> Tensor:
        return self.from_action(action)

    def forward(self, state: Tensor, action_input: Tensor) -> Tensor:
        deter, stoch = state.split(self.parts, -1)
        shared = torch.cat([self.from_deter(deter), self.from_stoch(stoch), action_input], -1)
        gates = self.gates(self.norm(self.mix(deter, shared)))
        reset, candidate, update = gates.unflatten(1, (self.blocks, 3, -1)).unbind(2)
        candidate = _tanh(torch.sigmoid(reset) * candidate)
        previous = deter.unflatten(1, (self.blocks, -1))
        return (previous + torch.sigmoid(update - 1) * (candidate - previous)).flatten(1)


class LightCell(Cell):
    """One dense layer on state and action gives a candidate, and a gate that moves the state towards it."""

    def __init__(self, stoch: int, action: int, settings: ModelSettings, style: Style) -> None:
        super().__init__()
        self.deter = settings.deter
        self.from_state = Linear(self.deter + stoch, settings.hidden)
        # The action has a map of its own, or it would start out drowned by the far wider state.
        self.from_action = Linear(action, settings.hidden, scale=0.5)
        self.norm = NormAct(settings.hidden, style)
        self.gates = Linear(settings.hidden, 2 * self.deter)

    def prepare(self, action: Tensor) -> Tensor:
        return self.from_action(action)

    def forward(self, state: Tensor, action_input: Tensor) -> Tensor:
        candidate, update = self.gates(self.norm(self.from_state(state) + action_input)).sigmoid().chunk(2, -1)
        return torch.lerp(state[:, : self.deter], 4 * candidate - 2, update)


class GRU(Cell):
    """DreamerV1's cell: a dense layer on the stochastic state and the action, then a standard GRU."""

    def __init__(self, stoch: int, action: int, settings: ModelSettings, style: Style) -> None:
        super().__init__()
        self.parts = [settings.deter, stoch]
        self.input = Dense(stoch + action, settings.hidden, style)
        self.from_input = Linear(settings.hidden, 3 * settings.deter)
        self.from_deter = Linear(settings.deter, 3 * settings.deter)

    def forward(self, state: Tensor, action_input: Tensor) -> Tensor:
        deter, stoch = state.split(self.parts, -1)
        parts = [2 * self.parts[0], self.parts[0]]
        new_gates, new = self.from_input(self.input(torch.cat([stoch, action_input], -1))).split(parts, -1)
        old_gates, old = self.from_deter(deter).split(parts, -1)
        reset, update = torch.sigmoid(new_gates + old_gates).chunk(2, -1)
        return torch.lerp(_tanh(torch.addcmul(new, reset, old)), deter, update)


CELLS: dict[str, type[BlockGRU | LightCell | GRU]] = {"block": BlockGRU, "light": LightCell, "gru": GRU}
