"""Empowerment from the actions' side: a planner guesses them from their outcome (Mohamed and Rezende 2015)."""

import math
from typing import Any

import torch
from torch import Tensor

from sb3_dreamer.behavior.actor import Actor, action_noise, uniform_action, with_task
from sb3_dreamer.behavior.continuous import BoundedNormal, Discretized, Normal, StretchedNormal
from sb3_dreamer.behavior.imagination import Imagined
from sb3_dreamer.config.validation import IntAboveOne, PositiveFloat, PositiveInt
from sb3_dreamer.exploration.empowerment import Empowerment, legal_rollout
from sb3_dreamer.exploration.plans import Choices, Plans
from sb3_dreamer.nn.distributions import symlog
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.world.model import WorldModel
from sb3_dreamer.world.rollout import Driver, open_loop
from sb3_dreamer.world.specs import Sizes


class Variational(Empowerment):
    """Trains the planner q, and the value ψ towards log q / τ - log ω. Here the source ω is uniform, and τ is 1."""

    steps, rounds, temperature = 1, 1, 1.0

    def __init__(self, sizes: Sizes, sequences: PositiveInt = 2, bins: IntAboveOne = 5, **options: Any) -> None:
        super().__init__(sizes, **options)
        self.sequences, self.choices = sequences, Choices(sizes.action, bins)
        self.planner = Plans(sizes.feature + self.outcomes.size, self.choices, self.steps, sizes)

    def estimator_losses(self, world: WorldModel, actor: Actor, states: Tensor, runtime: Runtime) -> dict[str, Tensor]:
        start, rollouts = states.repeat(self.sequences, 1), []
        with torch.no_grad():
            for _ in range(self.rounds):
                visited, taken, _ = legal_rollout(
                    world, start, self._driver(actor, start, runtime), self.steps, runtime
                )
                rollouts.append((visited, taken))
                start = visited[-1]
        path, actions = (torch.cat(parts, 1) for parts in zip(*rollouts, strict=True))
        return runtime.run(self._losses, actor, path, actions, runtime.normal(path.shape[1], self.outcomes.size))

    def _losses(self, actor: Actor, path: Tensor, actions: Tensor, noise: Tensor) -> dict[str, Tensor]:
        start, chosen = path[0], self.choices.of(actions)
        with torch.no_grad():
            change = symlog(self.outcomes(path[-1]) + noise - self.outcomes(start))
        log_planner = self.planner.log_prob(torch.cat([start, change], -1), chosen)
        target = log_planner.detach() / self.temperature - self._log_source(actor, path, actions, chosen)
        return {"planner": -log_planner.mean(), "empowerment": (target - self.value(start)[:, 0]).square().mean()}

    def _driver(self, actor: Actor, start: Tensor, runtime: Runtime) -> Driver:
        noise = action_noise(self.spec, runtime, self.steps, len(start))
        return open_loop(uniform_action(self.spec, noise.flatten(0, 1)).unflatten(0, noise.shape[:2]))

    def _log_source(self, actor: Actor, path: Tensor, actions: Tensor, chosen: Tensor) -> Tensor | float:
        return -self.steps * self.choices.log_count


class UniformSource(Variational):
    """`empow_action`: the mutual information between several uniform actions and their outcome."""

    def __init__(self, sizes: Sizes, empowerment_steps: PositiveInt = 3, **options: Any) -> None:
        self.steps = empowerment_steps
        super().__init__(sizes, **options)


class LearnedSource(Variational):
    """The source learns too, from the same loss as ψ. At the optimum with τ = 1, ψ is the channel's capacity."""

    def __init__(
        self, sizes: Sizes, temperature: PositiveFloat = 1.0, reuse_actor: bool = False, **options: Any
    ) -> None:
        super().__init__(sizes, **options)
        self.temperature, self.trains_actor = temperature, reuse_actor
        self.source = None if reuse_actor else Plans(sizes.feature, self.choices, self.steps, sizes)

    def reward(self, imagined: Imagined, runtime: Runtime) -> Tensor:
        return self.temperature * super().reward(imagined, runtime)

    def _driver(self, actor: Actor, start: Tensor, runtime: Runtime) -> Driver:
        shape = self.steps, len(start)
        if self.source is None:
            return Driver(_actor_action, (actor,), (action_noise(self.spec, runtime, *shape),))
        chosen = runtime.run(self.source.sample, start, runtime.uniform(*shape, self.choices.variables))
        return open_loop(self.choices.action(chosen, runtime.uniform(*shape, self.spec.continuous)))

    def _log_source(self, actor: Actor, path: Tensor, actions: Tensor, chosen: Tensor) -> Tensor:
        if self.source is not None:
            return self.source.log_prob(path[0], chosen)
        log_prob = actor.score(actor(with_task(path[:-1], None, actor.task_size)), actions)[0]
        return (log_prob - self._log_density_within_interval(actor, actions[..., : self.spec.continuous])).sum(0)

    def _log_density_within_interval(self, actor: Actor, numbers: Tensor) -> Tensor | float:
        """Turns the planner's probability of an interval into a density that can be compared with the actor's."""
        kind, interval = type(actor.online.continuous), self.choices.interval
        if kind is Discretized:
            return 0.0
        log_density = torch.full_like(numbers, -math.log(interval))
        if kind in (BoundedNormal, Normal, StretchedNormal):
            # These draw beyond the bounds, so the outer intervals give half of their mass to an exponential tail.
            beyond = (numbers.abs() - 1) / interval
            log_density = log_density - (beyond > -1) * math.log(2) - beyond.clamp(min=0)
        return log_density.sum(-1)


def _actor_action(carry: Tensor, actor: Actor, noise: Tensor) -> tuple[Tensor]:
    return (actor.act(with_task(carry, None, actor.task_size), noise),)


class OneStepVIM(LearnedSource):
    """`empow_step_action`: for one action, trained on every step of rollouts that the source drives."""

    def __init__(self, sizes: Sizes, rollout_steps: PositiveInt = 3, **options: Any) -> None:
        super().__init__(sizes, **options)
        self.rounds = rollout_steps


class VIM(LearnedSource):
    """`empow_vim`: for several actions, from replayed states."""

    def __init__(self, sizes: Sizes, empowerment_steps: PositiveInt = 3, **options: Any) -> None:
        self.steps = empowerment_steps
        super().__init__(sizes, **options)
