"""Empowerment from the outcome's side: the entropy of the outcomes' mixture over actions, less their mean entropy."""

import math
from typing import Any

import torch
from torch import Tensor

from sb3_dreamer.behavior.actor import Actor, action_noise, uniform_action, with_task
from sb3_dreamer.config.validation import Fraction, IntAboveOne, PositiveInt
from sb3_dreamer.exploration.empowerment import Empowerment, legal_rollout
from sb3_dreamer.exploration.information import channel_information
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.world.model import WorldModel
from sb3_dreamer.world.rollout import Driver, open_loop
from sb3_dreamer.world.specs import ActionSpec, Sizes


def _every_sequence(spec: ActionSpec, steps: int, most: int) -> Tensor | None:
    """(steps, sequences, A): all sequences of discrete actions, or None if there are more than `most`."""
    classes = [classes for classes, variables in spec.groups for _ in range(variables)] * steps
    if spec.continuous or math.prod(classes) > most:
        return None
    draws = torch.cartesian_prod(*((torch.arange(count) + 0.5) / count for count in classes))
    return uniform_action(spec, draws.view(-1, spec.variables)).unflatten(0, (-1, steps)).transpose(0, 1)


class OneStep(Empowerment):
    """`empow_step`: the empowerment of one uniform action."""

    every: Tensor | None
    steps = 1

    def __init__(
        self,
        sizes: Sizes,
        sequences: IntAboveOne = 32,
        samples: PositiveInt = 2,
        share: Fraction = 0.125,
        **options: Any,
    ) -> None:
        super().__init__(sizes, **options)
        self.samples, self.share = samples, share
        self.register_buffer("every", self._enumerated(sizes.action, sequences), persistent=False)
        self.sequences = sequences if self.every is None else self.every.shape[1]

    def _enumerated(self, spec: ActionSpec, most: int) -> Tensor | None:
        return _every_sequence(spec, self.steps, most)

    def estimator_losses(self, world: WorldModel, actor: Actor, states: Tensor, runtime: Runtime) -> dict[str, Tensor]:
        count = max(1, round(self.share * len(states)))
        states = states[(runtime.uniform(count) * len(states)).long().clamp(max=len(states) - 1)]
        return {"empowerment": runtime.run(self._loss, states, self.estimate(world, actor, states, runtime))}

    def _loss(self, states: Tensor, estimate: Tensor) -> Tensor:
        return (self.value(states)[:, 0] - estimate).square().mean()

    @torch.no_grad()
    def estimate(self, world: WorldModel, actor: Actor, states: Tensor, runtime: Runtime) -> Tensor:
        """(S,), for (S, F) states.

        All sequences meet the same random numbers. Otherwise the model's own noise would tell them apart.
        """
        shape = len(states), self.samples, self.sequences
        start, driver = states.repeat_interleave(shape[1] * shape[2], 0), self._driver(actor, len(states), runtime)
        final = legal_rollout(world, start, driver, self.steps, runtime, repeats=self.sequences).feature[-1]
        return runtime.run(self._information, final.unflatten(0, shape), runtime.normal(*shape, self.outcomes.size))

    def _information(self, final: Tensor, noise: Tensor) -> Tensor:
        return channel_information(self.outcomes(final).transpose(1, 2), noise.transpose(1, 2))

    def _for_all_samples(self, draws: Tensor) -> Tensor:
        """(steps, S, sequences, X) to (steps, rows of the rollouts, X)."""
        return draws[:, :, None].expand(-1, -1, self.samples, -1, -1).flatten(1, 3)

    def _driver(self, actor: Actor, count: int, runtime: Runtime) -> Driver:
        if self.every is None:
            noise = action_noise(self.spec, runtime, self.steps * count * self.sequences)
            drawn = uniform_action(self.spec, noise).unflatten(0, (self.steps, count, self.sequences))
        else:
            drawn = self.every[:, None].expand(-1, count, -1, -1)
        return open_loop(self._for_all_samples(drawn))


class OpenLoop(OneStep):
    """`empow_open`: the empowerment of several uniform actions that are drawn beforehand."""

    def __init__(self, sizes: Sizes, empowerment_steps: PositiveInt = 3, **options: Any) -> None:
        self.steps = empowerment_steps
        super().__init__(sizes, **options)


class ClosedLoop(OpenLoop):
    """`empow_state`: the empowerment of the random numbers that drive the explorer's actor for several steps.

    A share of the actions is uniform, so that the estimate does not vanish as the actor's entropy falls.
    """

    def __init__(self, sizes: Sizes, uniform_share: Fraction = 0.5, **options: Any) -> None:
        super().__init__(sizes, **options)
        self.uniform_share = uniform_share

    def _enumerated(self, spec: ActionSpec, most: int) -> None:
        return None

    def _driver(self, actor: Actor, count: int, runtime: Runtime) -> Driver:
        shape = self.steps, count, self.sequences
        noise = self._for_all_samples(action_noise(self.spec, runtime, *shape))
        is_uniform = self._for_all_samples(runtime.uniform(*shape, 1) < self.uniform_share)
        return Driver(_mixed_action, (actor,), (noise, is_uniform))


def _mixed_action(carry: Tensor, actor: Actor, noise: Tensor, is_uniform: Tensor) -> tuple[Tensor]:
    own = actor.act(with_task(carry, None, actor.task_size), noise)
    return (torch.where(is_uniform, uniform_action(actor.spec, noise), own),)
