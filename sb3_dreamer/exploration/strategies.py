"""How each kind of exploration acts, and what it adds to an update."""

import torch
from torch import Tensor, nn

from sb3_dreamer.behavior.actor import Actor, uniform_action
from sb3_dreamer.behavior.actor_critic import Stream
from sb3_dreamer.behavior.critic import Critic
from sb3_dreamer.behavior.imagination import Imagined, checked_reward
from sb3_dreamer.config import Settings
from sb3_dreamer.exploration.explorer import Explorer
from sb3_dreamer.nn import ranks
from sb3_dreamer.nn.layers import frozen
from sb3_dreamer.nn.moments import moved_towards
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.world.model import Named, WorldModel
from sb3_dreamer.world.specs import Observed, Sizes

# Each actor that an update trains, by name, with the rewards that it pursues.
Behaviors = dict[str, tuple[Actor, list[Stream]]]


class Strategy(nn.Module):
    """`greedy`, and the base of the others: the task's actor collects, and nothing is added to an update."""

    explores = has_own_actor = seeks_novelty = False
    trains_actor = False
    """Whether `losses` have a gradient for an actor."""
    shares_actor = True
    """Whether it is the task's actor that collects."""

    def act(self, task_actor: Actor, feature: Tensor, noise: Tensor | None, legal: Tensor | None) -> Tensor:
        return task_actor.act(feature, noise, legal)

    def behaviors(self, task_actor: Actor, task: Stream) -> Behaviors:
        return {"actor": (task_actor, [task])}

    def losses(self, world: WorldModel, task_actor: Actor, observed: Observed, runtime: Runtime) -> Named:
        return {}

    def metrics(self) -> Named:
        return {}


class Uniform(Strategy):
    """`random`: uniform actions. They have no mode, so asking for one gives the task actor's."""

    explores, shares_actor = True, False

    def act(self, task_actor: Actor, feature: Tensor, noise: Tensor | None, legal: Tensor | None) -> Tensor:
        return task_actor.act(feature, None, legal) if noise is None else uniform_action(task_actor.spec, noise)


class Standardizer(nn.Module):
    """Takes a running mean and deviation out of a reward.

    Without the first, a reward of one sign would pay the agent to end episodes, or never to end them. Without the
    second, a tiny reward would fall under the floor of the return scale.
    """

    count: Tensor
    mean: Tensor
    variance: Tensor

    def __init__(self) -> None:
        super().__init__()
        for name in ("count", "mean", "variance"):
            self.register_buffer(name, torch.zeros(()))

    def forward(self, reward: Tensor, weight: Tensor, runtime: Runtime) -> Tensor:
        """By the statistics with this batch included."""
        with torch.no_grad():
            rate, weight = (1 / (self.count + 1)).clamp(min=0.05), weight / ranks.mean(weight.sum())
            mean = moved_towards(self.mean, ranks.mean((weight * reward).sum()), rate)
            variance = moved_towards(self.variance, ranks.mean((weight * (reward - mean).square()).sum()), rate)
            # A constant reward still varies by its rounding, which must not be blown up into a signal.
            deviation = torch.maximum(variance.sqrt(), 1e-4 * mean.abs()).clamp(min=1e-20)
        runtime.defer(self._store, mean, variance)
        return (reward - mean) / deviation

    def _store(self, mean: Tensor, variance: Tensor) -> None:
        self.count += 1
        self.mean.copy_(mean)
        self.variance.copy_(variance)


class Intrinsic(Strategy):
    """An actor pursues an explorer's reward and, with some weight, the task's. Each reward has its own critic."""

    explores = True

    def __init__(self, explorer: type[Explorer], sizes: Sizes, settings: Settings) -> None:
        super().__init__()
        options = dict(settings.exploration_kwargs)
        self.intrinsic_weight, self.task_weight = options.pop("intrinsic_weight"), options.pop("task_weight")
        shared = options.pop("shared_behavior")
        self.has_own_actor, self.shares_actor = not shared, shared
        self.explorer = explorer(sizes, **options)
        self.trains_actor, self.seeks_novelty = self.explorer.trains_actor, self.explorer.seeks_novelty and not shared
        self.standardizer = Standardizer()
        self.critic = Critic(sizes, settings)
        self.actor = None if shared else Actor(sizes, settings)
        self.task_critic = Critic(sizes, settings) if self.task_weight not in (0, "auto") and not shared else None

    def act(self, task_actor: Actor, feature: Tensor, noise: Tensor | None, legal: Tensor | None) -> Tensor:
        return (self.actor or task_actor).act(feature, noise, legal)

    def behaviors(self, task_actor: Actor, task: Stream) -> Behaviors:
        streams = [Stream("intrinsic_critic", self.critic, self.intrinsic_weight, self._reward)]
        if self.actor is None:
            return {"actor": (task_actor, [task._replace(weight=self.task_weight), *streams])}
        if self.task_critic is not None:
            streams.append(Stream("explorer_critic", self.task_critic, self.task_weight, task.reward))
        return super().behaviors(task_actor, task) | {"explorer_actor": (self.actor, streams)}

    def losses(self, world: WorldModel, task_actor: Actor, observed: Observed, runtime: Runtime) -> Named:
        with frozen(world):
            return self.explorer.losses(world, self.actor or task_actor, observed.detach(), runtime)

    def metrics(self) -> Named:
        return {"intrinsic_reward": self.standardizer.mean.clone()}

    def raw_reward(self, imagined: Imagined, runtime: Runtime) -> Tensor:
        with frozen(self.explorer):
            reward = self.explorer.reward(imagined, runtime)
        return checked_reward(reward, imagined, f"{type(self.explorer).__name__}.reward")

    def _reward(self, imagined: Imagined, runtime: Runtime) -> Tensor:
        return self.standardizer(self.raw_reward(imagined, runtime), imagined.survival, runtime)
