"""One update: a batch in, metrics and fresh states out."""

import functools
from collections.abc import Callable
from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from sb3_dreamer.agent import Agent
from sb3_dreamer.behavior.actor import Actor
from sb3_dreamer.behavior.critic import Critic
from sb3_dreamer.compilation import CompilingRuntime, Level
from sb3_dreamer.cuda import Graphed, upload
from sb3_dreamer.hardware import choose_precision, keep_freed_memory
from sb3_dreamer.nn.layers import set_product_dtype
from sb3_dreamer.nn.optimizer import LaProp
from sb3_dreamer.nn.runtime import Result
from sb3_dreamer.replay import Windows
from sb3_dreamer.world.model import Named
from sb3_dreamer.world.specs import Batch

# The work from which each level of compilation repays its time on two CPU cores, in replayed steps times parameters.
# An update of the `fast` preset is about 8e7.
_BREAK_EVEN = {Level.LOOPS: 8e10, Level.EVERYTHING: 8e11}


class Gradients(NamedTuple):
    """The outcome of a backward pass. The gradients themselves wait in the optimisers."""

    explore: bool
    finite: Tensor
    metrics: Named
    states: Named
    """The batch's posterior states, packed."""


class Learner:
    """Owns the optimisers and the update's random numbers, and decides on precision and compilation."""

    def __init__(self, agent: Agent, device: torch.device) -> None:
        self.agent, self.device, self.settings = agent, device, agent.settings
        self.runtime = CompilingRuntime(device)
        self.dtype, min_product = choose_precision(self.settings.precision, device)
        set_product_dtype(agent, self.dtype, min_product)
        if device.type == "cpu":
            keep_freed_memory()
        options = asdict(self.settings.policy_kwargs.optimizer_kwargs)
        self.optimizers = {
            name: LaProp({key: p for key, p in part.named_parameters() if p.requires_grad}, **options)
            for name, part in agent.groups(explore=True).items()
        }
        self.parameter_count = sum(sum(optimizer.sizes) for optimizer in self.optimizers.values())
        self._updates_made = 0
        # A graph replays kernels alone, so it would drop whatever a user's own class does in Python.
        built_in = isinstance(self.settings.exploration, str) and isinstance(self.settings.representation, str)
        self.uses_graphs = device.type == "cuda" and self.settings.compile is not False and built_in
        self._graphs: dict[str, tuple[Any, Graphed]] = {}
        self.set_learning_rate(self.settings.learning_rate)

    def set_learning_rate(self, rate: float) -> None:
        options = self.settings.actor_critic_kwargs
        ratios: dict[type, float] = {Actor: options.actor_rate, Critic: options.critic_rate}
        for name, part in self.agent.groups(explore=True).items():
            self.optimizers[name].learning_rate.fill_(rate * ratios.get(type(part), 1.0))

    def plan(self, updates: float) -> None:
        """Turns compilation on if it was asked for, or if the updates so far and this many more repay it.

        The choice never depends on a clock, so that a seed gives the same run every time.
        """
        settings = self.settings
        work = (self._updates_made + updates) * settings.batch_size * settings.batch_length * self.parameter_count
        if settings.compile is True:
            self.runtime.raise_level(Level.EVERYTHING, required=True)
        elif settings.compile == "auto":
            repaid = (level for level, least in _BREAK_EVEN.items() if work >= least)
            self.runtime.raise_level(max(repaid, default=Level.NOTHING), required=False)

    def batch(self, windows: Windows) -> Batch:
        def tensor(array: np.ndarray) -> Tensor:
            return upload(torch.from_numpy(array), self.device)

        rows = windows.previous_action, windows.reward, windows.is_first, windows.is_last, windows.is_terminal
        start = self.agent.world.rssm.unpack({key: tensor(x) for key, x in windows.start.items()})
        return Batch._make(({key: tensor(x) for key, x in windows.observation.items()}, *map(tensor, rows), start))

    def gradients(self, batch: Batch, explore: bool) -> Gradients:
        """The first half of an update, which changes no weight and so may be abandoned."""
        compute = functools.partial(self._gradients, explore=explore)
        return self._graphed("gradients", (explore, batch.reward.shape), compute)(batch)

    def apply(self, gradients: Gradients) -> None:
        """The second half. If a gradient is not finite, no weight moves."""
        self._updates_made += 1
        step = functools.partial(self._apply, explore=gradients.explore)
        self._graphed("apply", gradients.explore, step)(gradients.finite)

    def _graphed(self, name: str, case: Any, function: Callable[..., Result]) -> Callable[..., Result]:
        """`function`, or the graph that stands for it as long as `case` and the level of compilation stay the same."""
        if not self.uses_graphs:
            return function
        case = case, self.runtime.level
        if name not in self._graphs or self._graphs[name][0] != case:
            self._graphs[name] = case, Graphed(function, self.runtime.generator)
        return self._graphs[name][1]

    def _gradients(self, batch: Batch, explore: bool) -> Gradients:
        parts = self.agent.groups(explore)
        for name in parts:
            self.optimizers[name].zero_grad()
        self.agent.world.inputs.adapt({key: x[-1] for key, x in batch.observation.items()})
        with torch.enable_grad():
            losses, metrics, feature = self.agent.losses(batch, explore, self.runtime)
            total = torch.stack(list(losses.values())).sum()
            total.backward()
        norms = {f"{name}_grad_norm": self.optimizers[name].take_gradients() for name in parts}
        finite = torch.stack([total.detach(), *norms.values()]).isfinite().all()
        metrics |= {f"{name}_loss": loss.detach() for name, loss in losses.items()}
        metrics |= norms | {"loss": total.detach(), "skipped": 1 - finite.float()}
        return Gradients(explore, finite, metrics, self.agent.world.rssm.pack(feature))

    def _apply(self, finite: Tensor, explore: bool) -> None:
        for name, part in self.agent.groups(explore).items():
            self.optimizers[name].step(finite, self.runtime)
            if isinstance(part, Critic):
                part.update_slow(finite)

    def state_dict(self) -> dict[str, Any]:
        return {
            f"{name}.{key}": value
            for name, optimizer in self.optimizers.items()
            for key, value in optimizer.state_dict().items()
        }

    def load_state_dict(self, state: dict[str, Any], strict: bool = True) -> None:
        own = self.state_dict()
        if strict and (odd := own.keys() ^ state.keys()):
            raise RuntimeError(f"The optimiser state does not fit this model: {', '.join(sorted(odd)[:5])}.")
        for key in own.keys() & state.keys():
            own[key].copy_(state[key])
