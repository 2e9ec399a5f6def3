"""All networks of a Dreamer: one step of acting, and the losses of one batch. Plain PyTorch."""

from collections.abc import Iterable
from typing import NamedTuple

from torch import Tensor, nn

from sb3_dreamer.behavior.actor import Actor, action_noise
from sb3_dreamer.behavior.actor_critic import Stream, actor_critic_losses
from sb3_dreamer.behavior.critic import Critic
from sb3_dreamer.exploration import Strategy, strategy_for
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.settings import Settings
from sb3_dreamer.world.model import Named, WorldModel
from sb3_dreamer.world.specs import ActionSpec, Batch, ObservationSpec, Observed

_GREEDY = Strategy()


class Outcome(NamedTuple):
    losses: Named
    metrics: Named
    feature: Tensor
    """(T, B, F): the batch's posterior states."""


class Agent(nn.Module):
    def __init__(self, observations: dict[str, ObservationSpec], action: ActionSpec, settings: Settings) -> None:
        super().__init__()
        self.settings = settings
        self.world = WorldModel(observations, action, settings)
        self.sizes = self.world.sizes
        self.actor = Actor(self.sizes, settings.policy_kwargs)
        self.critic = Critic(self.sizes, settings)
        self.exploration = strategy_for(self.sizes, settings)

    def draw(self, rows: int, runtime: Runtime) -> tuple[Tensor, Tensor]:
        """The random numbers for one call of `act`."""
        return self.world.rssm.latent.noise(runtime, rows), action_noise(self.sizes.action, runtime, rows)

    def act(
        self,
        state: Tensor,
        previous_action: Tensor,
        observation: Named,
        is_first: Tensor,
        draws: tuple[Tensor, Tensor] | None,
        explore: bool,
    ) -> tuple[Tensor, Tensor]:
        """The next state and the action to take in it. Without `draws`, both are modes."""
        latent_noise, noise = draws or (None, None)
        state = self.world.step(state, previous_action, observation, is_first, latent_noise)
        return state, self._strategy(explore).act(self.actor, state, noise)

    def losses(self, batch: Batch, explore: bool, runtime: Runtime) -> Outcome:
        """Every loss term of one update. Their sum is what is minimised."""
        observed = self.world.observe(batch, runtime)
        parts = self.world.losses(observed, runtime), self.behavior_losses(observed, explore, runtime)
        return Outcome(*_joined(parts), observed.feature.detach())

    def behavior_losses(self, observed: Observed, explore: bool, runtime: Runtime) -> tuple[Named, Named]:
        """The loss terms and metrics of the explorer, and of all actors and critics."""
        strategy, task = self._strategy(explore), Stream("critic", self.critic, on_replay=True)
        parts = [(strategy.losses(self.world, observed, runtime), strategy.metrics())]
        for name, (actor, streams) in strategy.behaviors(self.actor, task).items():
            parts.append(actor_critic_losses(name, actor, streams, self.world, observed, self.settings, runtime))
        return _joined(parts)

    def groups(self, explore: bool) -> dict[str, nn.Module]:
        """The parts that an update trains, each with an optimiser of its own."""
        groups: dict[str, nn.Module] = {"world": self.world, "actor": self.actor, "critic": self.critic}
        parts = self._strategy(explore).named_children()
        return groups | {f"exploration_{name}": part for name, part in parts if any(True for _ in part.parameters())}

    def _strategy(self, explore: bool) -> Strategy:
        return self.exploration if explore else _GREEDY


def _joined(parts: Iterable[tuple[Named, Named]]) -> tuple[Named, Named]:
    losses: Named = {}
    metrics: Named = {}
    for more_losses, more_metrics in parts:
        if repeated := losses.keys() & more_losses.keys():
            raise ValueError(f"Two loss terms are called {min(repeated)!r}. Give yours another name.")
        losses, metrics = losses | more_losses, metrics | more_metrics
    return losses, metrics
