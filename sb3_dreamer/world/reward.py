"""The networks that predict a step's reward from the state at which it arrives."""

import copy

import torch
from torch import Tensor

from sb3_dreamer.nn.layers import MLP, Linear, Style
from sb3_dreamer.nn.outputs import Output


class RewardHead(MLP):
    """Predicts the reward without regard to termination, as the published agents do."""

    output: Linear

    def __init__(self, inputs: int, units: int, layers: int, style: Style, outputs: int) -> None:
        super().__init__(inputs, units, layers, style, outputs, scale=0.0)

    def raw(self, feature: Tensor, is_terminal: Tensor) -> Tensor:
        """(N, outputs), for replayed steps."""
        return self(feature)

    def mean(self, output: Output, feature: Tensor, terminal_probability: Tensor | None) -> Tensor:
        """The expected reward. A probability of None means that no state is terminal."""
        return output.mean(self(feature))


class ConditionalRewardHead(RewardHead):
    """Has one output layer for steps that go on, and one for terminal steps.

    Two independent heads disagree in unfamiliar states. Where one predicts a goal's reward and the other no end, the
    actor learns to collect that reward over and over, and to avoid the real goal. Here a reward that only comes with an
    end is predicted only as far as the end is.
    """

    def __init__(self, inputs: int, units: int, layers: int, style: Style, outputs: int) -> None:
        super().__init__(inputs, units, layers, style, outputs)
        self.terminal_output = copy.deepcopy(self.output)

    def forward(self, feature: Tensor) -> Tensor:
        """The outputs for steps that go on."""
        return self.output(self._last_hidden(feature))

    def _last_hidden(self, feature: Tensor) -> Tensor:
        *layers, _, _ = self
        for layer in layers:
            feature = layer(feature)
        return feature

    def raw(self, feature: Tensor, is_terminal: Tensor) -> Tensor:
        hidden = self._last_hidden(feature)
        return torch.where(is_terminal[:, None], self.terminal_output(hidden), self.output(hidden))

    def mean(self, output: Output, feature: Tensor, terminal_probability: Tensor | None) -> Tensor:
        hidden = self._last_hidden(feature)
        going_on = output.mean(self.output(hidden))
        if terminal_probability is None:
            return going_on
        return going_on.lerp(output.mean(self.terminal_output(hidden)), terminal_probability)
