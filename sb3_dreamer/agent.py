"""All networks of a Dreamer: one step of acting, and the losses of one batch. Plain PyTorch."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sb3_dreamer.behavior.actor import Actor, action_noise, with_task
from sb3_dreamer.behavior.actor_critic import Stream, actor_loss, compute_advantages, critic_loss, replay_loss
from sb3_dreamer.behavior.average import Average
from sb3_dreamer.behavior.continuation import Continuation
from sb3_dreamer.behavior.critic import Critic
from sb3_dreamer.behavior.data_policy import DataPolicy
from sb3_dreamer.behavior.imagination import Imagined, checked_reward, imagine, score_rollout, starts_of
from sb3_dreamer.behavior.limits import CostCritic
from sb3_dreamer.config import Settings
from sb3_dreamer.exploration import Intrinsic, Strategy, strategy_for
from sb3_dreamer.nn.layers import frozen, is_frozen, use_glorot
from sb3_dreamer.nn.runtime import Runtime, SelfTrained
from sb3_dreamer.nn.threads import is_small
from sb3_dreamer.world.model import Named, Terms, WorldModel, merge_terms
from sb3_dreamer.world.rssm import Carry
from sb3_dreamer.world.specs import ActionSpec, Batch, ObservationSpec, Observed, Replayed

_GREEDY = Strategy()


class RewardOverride(NamedTuple):
    """A reward for the task's actor in place of the environment's, and the task vectors that it is given."""

    reward: Callable[[Imagined], Tensor]
    tasks: Tensor | None


class UpdateSpec(NamedTuple):
    """What one update trains."""

    explore: bool = False
    world: bool = True
    behavior: bool = True
    override: RewardOverride | None = None
    replayed: bool = True
    """Whether the batch is a uniform sample, of which any one step is a fair sample too."""
    task: bool = True
    """Whether `behavior` includes the task's actor and critic, or the explorer's alone."""
    offline: bool = False
    """Whether the task's actor is held to the replayed actions."""
    adapting: bool = False
    """Whether the update is one of `adapt`, so that the replay does not show where the task's actor leads."""


class Outcome(NamedTuple):
    losses: Named
    """Each term has an entry for every replayed or imagined step, or is a scalar if it does not split that way."""
    metrics: Named
    observed: Observed | None = None

    @property
    def mean_losses(self) -> Named:
        return {name: loss.mean() for name, loss in self.losses.items()}


class Agent(nn.Module):
    def __init__(
        self,
        observations: dict[str, ObservationSpec],
        action: ActionSpec,
        settings: Settings,
        encoder: nn.Module | None = None,
    ) -> None:
        super().__init__()
        self.settings = settings
        self.world = WorldModel(observations, action, settings, encoder)
        self.sizes = self.world.sizes
        self.actor = Actor(self.sizes, settings)
        self.critic = Critic(self.sizes, settings)
        self.exploration = strategy_for(self.sizes, settings)
        limited = settings.cost_limit is not None
        self.cost_critic = CostCritic(self.sizes, settings) if limited else None
        limits_explorer = limited and self.exploration.has_own_actor
        self.explorer_cost_critic = CostCritic(self.sizes, settings) if limits_explorer else None
        work = settings.batch_size * settings.batch_length * sum(p.numel() for p in self.parameters())
        self.is_small = is_small(work, settings.schedule_kwargs.pipelined)
        if (initializer := settings.policy_kwargs.initializer) != "normal":
            use_glorot(self, keep_scales=initializer == "glorot_small")
            for module in self.modules():
                if isinstance(module, Actor | Critic) and module.slow is not None:
                    module.slow.move(module.online, 1.0)
        updates = settings.actor_critic_kwargs.average_updates
        self.average = Average(self.world, self.actor, updates) if updates else None
        self.data_policy = DataPolicy(self.sizes, settings) if settings.actor_critic_kwargs.offline_scale else None
        share = settings.actor_critic_kwargs.continued_share
        self.continuation = Continuation(self.sizes.feature, share) if share else None

    @property
    def inference_networks(self) -> "Agent | Average":
        """Holds the `world` and the `actor` whose answers users get: those with the EMA weights, if there are any."""
        self.follow_edits()
        return self.average or self

    def follow_edits(self, thorough: bool = True) -> None:
        """See `Average.follow_edits`."""
        if self.average is not None:
            self.average.follow_edits(thorough)

    def acting_networks(self) -> list[nn.Module]:
        """All that `act` may read."""
        parts = [
            part for world in self._worlds() for part in (world.inputs, world.encoder, world.rssm, world.mask_head)
        ]
        actors = [module for module in self.modules() if isinstance(module, Actor)]
        return [part for part in (*parts, *actors) if part is not None]

    def user_networks(self) -> list[nn.Module]:
        """The encoder and the representation, as far as the user gave their classes."""
        encoders = [world.encoder for world in self._worlds() if world.encodes_raw]
        is_built_in = isinstance(self.settings.representation, str)
        return encoders if is_built_in else [*encoders, *(world.representation for world in self._worlds())]

    def _worlds(self) -> list[WorldModel]:
        return [self.world] if self.average is None else [self.world, self.average.world]

    def draw(self, rows: int, runtime: Runtime) -> tuple[Tensor, Tensor]:
        """The random numbers for one call of `act`."""
        return self.world.rssm.latent.noise(runtime, rows), action_noise(self.sizes.action, runtime, rows)

    def act(
        self,
        carry: Carry,
        previous_action: Tensor,
        observation: Named,
        is_first: Tensor,
        draws: tuple[Tensor, Tensor] | None,
        explore: bool,
        task: Tensor | None = None,
        legal: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The next carry and the action to take in it. Without `draws`, both are modes, of the averaged networks.

        An actor chooses among the `legal` actions, or without them among those that the world model expects to be.
        """
        latent_noise, noise = draws or (None, None)
        networks = self.average if self.average and draws is None and not explore else self
        world, actor = networks.world, networks.actor
        carry = world.step(carry, previous_action, observation, is_first, latent_noise)
        seen, legal = with_task(carry, task, actor.task_size), world.legal(carry) if legal is None else legal
        return carry, self._strategy(explore).act(actor, seen, noise, legal)

    def losses(self, batch: Batch, spec: UpdateSpec, runtime: Runtime) -> Outcome:
        """Every loss term of one update. The sum of their means is minimised.

        Running statistics are deferred to the runtime, and move when the update is applied. Only a `SelfTrained`
        module changes here. A pipelined update gets these terms from `replay_losses` and `imagination_losses`.
        """
        observed = self._observe(batch, spec, runtime)
        terms = self._supervised_terms(batch, observed, spec, runtime)
        world = self.imagining_world(spec)
        imagined = self._imagination_terms(world.replayed(observed), spec, runtime) if spec.behavior else ()
        return Outcome(*merge_terms([*terms, *imagined]), observed)

    def replay_losses(self, batch: Batch, spec: UpdateSpec, runtime: Runtime) -> Outcome:
        """The half of a pipelined update that trains on the batch: the world model, and the explorer's networks."""
        observed = self._observe(batch, spec, runtime)
        terms = list(self._supervised_terms(batch, observed, spec, runtime))
        if spec.task and self._replays_values(self.actor, spec):
            loss = replay_loss(self.critic, self.world.replayed(observed), None, self.settings, runtime)
            terms.append(({"state_value": loss}, {}))
        return Outcome(*merge_terms(terms), observed)

    def imagination_losses(self, replayed: Replayed, spec: UpdateSpec, runtime: Runtime) -> Outcome:
        """The other half, which trains actors and critics from the states of the previous batch."""
        return Outcome(*merge_terms(self._imagination_terms(replayed, spec, runtime)))

    def _observe(self, batch: Batch, spec: UpdateSpec, runtime: Runtime) -> Observed:
        clone, world = self._clone(spec), self.imagining_world(spec)
        with torch.set_grad_enabled(spec.world and torch.is_grad_enabled()):
            if clone is not None:
                batch = clone.with_observation_noise(batch, world.inputs, runtime)
            return world.observe(batch, runtime)

    def _supervised_terms(
        self, batch: Batch, observed: Observed, spec: UpdateSpec, runtime: Runtime
    ) -> Iterator[Terms]:
        if spec.world:
            yield self.world.losses(observed, runtime)
        if not spec.behavior:
            return
        world, strategy = self.imagining_world(spec), self._strategy(spec.explore)
        yield strategy.losses(world, self.actor, observed, runtime), strategy.metrics()
        if (clone := self._clone(spec)) is not None:
            loss = clone.cloning_loss(batch, world.inputs, observed.feature, runtime)
            yield {"cloning": loss}, {"actions_explained": clone.explained.clone()}

    def _imagination_terms(self, replayed: Replayed, spec: UpdateSpec, runtime: Runtime) -> Iterator[Terms]:
        task, world, override = Stream("critic", self.critic, on_replay=True), self.imagining_world(spec), spec.override
        if override is not None:
            task = Stream("critic", self.critic, reward=lambda imagined, _: self._reward(override, world, imagined))
        if self.world.centering is not None and spec.task:
            # A user's own rewards are not centred.
            runtime.defer(
                self.world.centering.set_value_offset,
                self.world.centering.discounted_offset(world.gamma) * (not override),
            )
        for name, (actor, streams) in self._strategy(spec.explore).behaviors(self.actor, task).items():
            if spec.task or actor is not self.actor:
                yield from self._actor_critic_terms(name, actor, streams, replayed, spec, runtime)

    def _actor_critic_terms(
        self, name: str, actor: Actor, streams: list[Stream], replayed: Replayed, spec: UpdateSpec, runtime: Runtime
    ) -> Iterator[Terms]:
        """The losses of the actor called `name`, and of its critics."""
        world, settings = self.imagining_world(spec), self.settings
        for prefix, (limited, critic) in self.limited_actors(spec).items():
            if limited is actor:
                streams = [*streams, critic.stream(f"{prefix}cost_critic", world)]
        start, continuation = starts_of(replayed.feature, settings), self._continuation(actor, spec)
        if continuation is not None:
            start = continuation.starts(start, starts_of(replayed.is_terminal, settings), runtime)
        imagined = imagine(world, actor, start, settings, runtime, spec.override and spec.override.tasks)
        if continuation is not None:
            runtime.defer(continuation.keep, imagined.feature[-1], imagined.survival[-1] * imagined.discount[-1])
        found = [compute_advantages(stream, actor, world, replayed, imagined, settings, runtime) for stream in streams]
        losses = {name: actor_loss(actor, found, world, imagined, settings, runtime)}
        if actor is self.actor and (clone := self._clone(spec)) is not None:
            losses["straying"] = clone.constraint_loss(world, actor, imagined)
        yield losses, {f"{name}_entropy": imagined.entropy.detach().sum(-1).mean()}
        for advantages in found:
            stream, returns = advantages.stream, advantages.targets.returns[0]
            yield {stream.name: critic_loss(advantages, actor, imagined, runtime)}, advantages.metrics
            if stream.on_replay and self._replays_values(actor, spec):
                loss = replay_loss(stream.critic, replayed, returns, settings, runtime)
                yield {f"{stream.name}_replay": loss}, {}

    def _replays_values(self, actor: Actor, spec: UpdateSpec) -> bool:
        """Continued rollouts say nothing of the replayed states, and the rewards there are another actor's."""
        return self.settings.actor_critic_kwargs.replay_scale > 0 and self._continuation(actor, spec) is None

    def _reward(self, override: RewardOverride, world: WorldModel, imagined: Imagined) -> Tensor:
        with frozen(world):
            return checked_reward(override.reward(imagined), imagined, "reward_fn")

    @torch.no_grad()
    def intrinsic_reward(self, feature: Tensor, action: Tensor, runtime: Runtime) -> Tensor:
        """(H, N): the explorer's reward, in its own units, for (H + 1, N, F) states and the actions between them."""
        strategy = self.exploration
        if not isinstance(strategy, Intrinsic):
            raise ValueError(f"exploration={self.settings.exploration!r} has no intrinsic reward. Try 'disag'.")
        actor = strategy.actor or self.actor
        distribution = actor(with_task(feature[:-1], None, actor.task_size))
        return strategy.raw_reward(
            score_rollout(self.world, actor, feature, action, distribution, None, runtime), runtime
        )

    def reset_task_statistics(self) -> None:
        """Forgets the scale of the task's returns and its entropy weight, which mean nothing under another reward."""
        self.critic.reset_scales()
        self.actor.temperature.reset()
        if self.cost_critic is not None:
            self.cost_critic.restart_multiplier()
        if self.average is not None:
            self.average.count.zero_()

    def center_rewards(self, batch: Batch) -> bool:
        """Fits the rewards' offset to the batch. If that changes it, the scales of rewards and returns start again."""
        world = self.world
        if world.centering is None or not world.centering.fit(world.clipped(batch.reward), batch.is_first):
            return False
        world.reward_output.forget_targets()
        if not is_frozen(self.critic):
            self.reset_task_statistics()
        for critic in self.modules():
            if isinstance(critic, Critic) and not is_frozen(critic):
                critic.reset_scales()
                critic.output.forget_targets()
        return True

    def groups(self, spec: UpdateSpec) -> dict[str, nn.Module]:
        """The parts that an update trains. Each that has parameters gets an optimiser of its own."""
        groups: dict[str, nn.Module] = {"world": self.world} if spec.world else {}
        if spec.behavior:
            groups |= {"actor": self.actor, "critic": self.critic} if spec.task else {}
            groups |= {} if (clone := self._clone(spec)) is None else {"data_policy": clone}
            for prefix, (actor, critic) in self.limited_actors(spec).items():
                if spec.task or actor is not self.actor:
                    groups[f"{prefix}cost_critic"] = critic
            parts = self._strategy(spec.explore).named_children()
            groups |= {f"exploration_{name}": part for name, part in parts}
        return groups

    def limited_actors(self, spec: UpdateSpec) -> dict[str, tuple[Actor, CostCritic]]:
        """The actors that are held to `cost_limit`, with their critics of the cost, by the prefix of their logs."""
        found = {} if self.cost_critic is None else {"": (self.actor, self.cost_critic)}
        if spec.explore and self.explorer_cost_critic is not None:
            assert isinstance(self.exploration.actor, Actor)
            found["explorer_"] = self.exploration.actor, self.explorer_cost_critic
        return found

    def self_trained(self) -> dict[str, SelfTrained]:
        """The modules that step an optimiser of their own inside an update, by their path."""
        modules = *self.world.named_modules(prefix="world"), *self.exploration.named_modules(prefix="exploration")
        return {name: module for name, module in modules if isinstance(module, SelfTrained)}

    def parts(self) -> dict[str, list[nn.Module]]:
        """What can be frozen, by name."""
        world, rssm = self.world, self.world.rssm
        prior: list[nn.Module] = [part for part in (rssm.priors, rssm.shared_posterior) if part is not None]
        heads = world.reward_head, world.continue_head, world.mask_head, world.cost_head
        behavior = self.actor, self.critic, self.exploration, self.cost_critic, self.explorer_cost_critic
        return {
            "posterior": [world.encoder, *(part for part in rssm.children() if part not in prior)],
            "prior": prior,
            "decoder": [world.representation],
            "heads": [head for head in heads if head is not None],
            "behavior": [part for part in behavior if part is not None],
        }

    def imagining_world(self, spec: UpdateSpec) -> WorldModel:
        """While the world model does not train, its average takes its place: that predicts better, and users get it."""
        return self.world if spec.world else (self.average or self).world

    def _strategy(self, explore: bool) -> Strategy:
        return self.exploration if explore else _GREEDY

    def _continuation(self, actor: Actor, spec: UpdateSpec) -> Continuation | None:
        """What continues this actor's rollouts, if it is the task's and the replay does not show where it leads."""
        unseen = spec.adapting or (spec.explore and not self.exploration.shares_actor)
        return self.continuation if actor is self.actor and unseen and not spec.offline else None

    def _clone(self, spec: UpdateSpec) -> DataPolicy | None:
        """What holds the actor to the data in this update, if anything does."""
        return self.data_policy if spec.offline else None
