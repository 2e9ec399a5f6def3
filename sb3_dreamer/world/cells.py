"""Recurrent cells: a carry [h; z] and an action to the next h, for (N, ...) rows."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import torch
from torch import Tensor, nn

from sb3_dreamer.config import ModelSettings
from sb3_dreamer.nn.layers import MLP, BlockLinear, Dense, Linear, NormAct, Style


def _tanh(x: Tensor) -> Tensor:
    # The CPU's own kernel takes several times as long.
    return 2 * torch.sigmoid(2 * x) - 1


def _gated(previous: Tensor, gates: Tensor) -> Tensor:
    """The next state under DreamerV2's and V3's gates, which are (..., 3, D)."""
    reset, candidate, update = gates.unbind(-2)
    return previous + torch.sigmoid(update - 1) * (_tanh(torch.sigmoid(reset) * candidate) - previous)


class Cell(nn.Module, ABC):
    def prepare(self, action: Tensor) -> Tensor:
        """What `forward` takes for an action. It does not depend on the state, so a sequence computes it at once."""
        return action

    @abstractmethod
    def forward(self, carry: Tensor, action_input: Tensor) -> Tensor: ...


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

    def forward(self, carry: Tensor, action_input: Tensor) -> Tensor:
        deter, stoch = carry.split(self.parts, -1)
        shared = torch.cat([self.from_deter(deter), self.from_stoch(stoch), action_input], -1)
        gates = self.gates(self.norm(self.mix(deter, shared)))
        return _gated(deter.unflatten(1, (self.blocks, -1)), gates.unflatten(1, (self.blocks, 3, -1))).flatten(1)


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
        # A gate at ½ leaves no trace of a cue after 30 steps, and so nothing from which to learn to keep it.
        slow = self.gates.bias.detach()[self.deter + self.deter // 2 :]
        slow -= torch.linspace(0, math.log(settings.memory_steps), len(slow))

    def prepare(self, action: Tensor) -> Tensor:
        return self.from_action(action)

    def forward(self, carry: Tensor, action_input: Tensor) -> Tensor:
        candidate, update = self.gates(self.norm(self.from_state(carry) + action_input)).sigmoid().chunk(2, -1)
        return torch.lerp(carry[:, : self.deter], 4 * candidate - 2, update)


class GRU(Cell):
    """DreamerV1's cell: dense layers on the stochastic state and the action, then a standard GRU."""

    def __init__(self, stoch: int, action: int, settings: ModelSettings, style: Style) -> None:
        super().__init__()
        self.parts = [settings.deter, stoch]
        self.input = MLP(stoch + action, settings.hidden, settings.cell_layers, style)
        self.from_input = Linear(settings.hidden if settings.cell_layers else stoch + action, 3 * settings.deter)
        self.from_deter = Linear(settings.deter, 3 * settings.deter)

    def forward(self, carry: Tensor, action_input: Tensor) -> Tensor:
        deter, stoch = carry.split(self.parts, -1)
        parts = [2 * self.parts[0], self.parts[0]]
        new_gates, new = self.from_input(self.input(torch.cat([stoch, action_input], -1))).split(parts, -1)
        old_gates, old = self.from_deter(deter).split(parts, -1)
        reset, update = torch.sigmoid(new_gates + old_gates).chunk(2, -1)
        return torch.lerp(_tanh(torch.addcmul(new, reset, old)), deter, update)


class NormedGRU(Cell):
    """DreamerV2's cell: dense layers on stochastic state and action, then one layer-normed map to the gates."""

    def __init__(self, stoch: int, action: int, settings: ModelSettings, style: Style) -> None:
        super().__init__()
        self.parts, inputs = [settings.deter, stoch], settings.hidden if settings.cell_layers else stoch + action
        self.input = MLP(stoch + action, settings.hidden, settings.cell_layers, style)
        self.gates = Linear(inputs + settings.deter, 3 * settings.deter)
        self.norm = nn.LayerNorm(3 * settings.deter, eps=1e-3)

    def forward(self, carry: Tensor, action_input: Tensor) -> Tensor:
        deter, stoch = carry.split(self.parts, -1)
        gates = self.gates(torch.cat([self.input(torch.cat([stoch, action_input], -1)), deter], -1))
        return _gated(deter, self.norm(gates).unflatten(1, (3, -1)))


CELLS: dict[str, Callable[[int, int, ModelSettings, Style], Cell]] = {
    "block": BlockGRU,
    "light": LightCell,
    "gru": GRU,
    "normed_gru": NormedGRU,
}
