"""One update: a batch in, metrics and fresh states out."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sb3_dreamer.agent import Agent, Outcome, RewardOverride, UpdateSpec
from sb3_dreamer.config import Settings
from sb3_dreamer.learner.attachment import Attachment
from sb3_dreamer.learner.compilation import CompilingRuntime, Level, level_for
from sb3_dreamer.learner.cuda_graphs import CALLS_BEFORE_CAPTURE, upload
from sb3_dreamer.learner.graphs import CALLS_BEFORE_TAPING, GraphCache, may_capture
from sb3_dreamer.learner.optimizers import WORLD, Optimizers
from sb3_dreamer.learner.precision import choose_precision, fastest_large_products
from sb3_dreamer.learner.worker import Job, Worker
from sb3_dreamer.nn import ranks
from sb3_dreamer.nn.global_generators import global_draws_from, seed_from
from sb3_dreamer.nn.layers import set_precision
from sb3_dreamer.nn.runtime import Deferred, Result, default_modes
from sb3_dreamer.nn.threads import leaves_a_core_free, threads_for
from sb3_dreamer.replay import Windows
from sb3_dreamer.world.model import Named, merge_terms
from sb3_dreamer.world.specs import Batch, Replayed

# Under `compile="auto"`, a model's first updates do not wait for the compiler, so that a fault shows at once.
_UNCOMPILED_UPDATES = 10
# Fewer updates would be over before a worker process has started.
_UPDATES_FOR_A_WORKER = 100
_PREVIOUS = "previous."


class Gradients(NamedTuple):
    """The outcome of a backward pass. The gradients themselves wait in the optimisers."""

    optimizers: tuple[str, ...]
    metrics: Named
    statistics: list[Deferred]
    replayed: Replayed | None = None


def _read_metrics(*halves: Gradients) -> list[dict[str, float]]:
    """This is the one place where an update waits for its device."""
    values = iter(torch.stack([x for half in halves for x in half.metrics.values()]).tolist())
    return [{key: next(values) for key in half.metrics} for half in halves]


class Update(NamedTuple):
    """An update whose gradients are known, or on their way."""

    batch: Batch
    spec: UpdateSpec
    gradients: Gradients
    imagination: Gradients | Job[Gradients] | None = None
    """The second half, if the update is pipelined."""


class Learner:
    """Makes updates in two stages: `gradients`, which may be abandoned, and `apply`.

    A pipelined update has two halves, which read the same weights and train different ones. So a worker process can
    compute one of them ahead of time, and the result is the same with it and without.
    """

    @default_modes()
    def __init__(self, agent: Agent, device: torch.device) -> None:
        self.agent, self.device, self.settings = agent, device, agent.settings
        self.runtime, self.precision = CompilingRuntime(device), choose_precision(self.settings.precision, device)
        set_precision(agent, self.precision)
        self.optimizers = Optimizers(agent, self.precision)
        for name, module in agent.self_trained().items():
            self.runtime.descents[module] = self.optimizers[name].descend
        self.attachments: dict[str, Attachment] = {}
        self.previous: Replayed | None = None
        """The last batch, from which the next pipelined update imagines."""
        self.planned_level, self._updates, self._ranks_synced = Level.NOTHING, 0, False
        # A large model's kernels are long enough to hide Python, and gain more from the compiler.
        gains = device.type != "cpu" or (agent.is_small and self.settings.compile is not True)
        captures = gains and may_capture(self.settings, device) and not self._imagination_has_user_modules
        self.graphs = GraphCache([agent], self.runtime.generator, agent.user_networks()) if captures else None
        self.worker: Worker | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"worker": None}

    @property
    def _has_user_modules(self) -> bool:
        return self.settings.has_user_modules or bool(self.attachments)

    @property
    def _imagination_has_user_modules(self) -> bool:
        """It never runs an encoder or an attached module, and only an explorer may decode."""
        may_decode = self.agent.exploration.explores and not isinstance(self.settings.representation, str)
        return may_decode or not isinstance(self.settings.exploration, str)

    @property
    def is_taped(self) -> bool:
        return self.graphs is not None and self.device.type == "cpu"

    @property
    def warm_up_updates(self) -> int:
        """After about this many, every kind of pass is compiled and captured, as far as it will be."""
        schedule = self.settings.schedule_kwargs
        kinds = max(schedule.long_every, 1) * (schedule.task_every if self.agent.exploration.has_own_actor else 1)
        calls = 0 if self.graphs is None else (CALLS_BEFORE_TAPING if self.is_taped else CALLS_BEFORE_CAPTURE) + 2
        compiles_later = self.settings.compile == "auto" and self.planned_level > Level.NOTHING
        return kinds * calls + compiles_later * (_UNCOMPILED_UPDATES + kinds)

    @property
    def can_use_a_worker(self) -> bool:
        return self.is_taped and self.settings.schedule_kwargs.pipelined and leaves_a_core_free(self.agent.is_small)

    @default_modes()
    def attach(self, name: str, module: nn.Module, detach: bool) -> None:
        attachment = Attachment(name, module, detach)
        if name in self.attachments:
            raise ValueError(f"A module is attached as {name!r} already. Give this one another name.")
        taken = {p for part in (self.agent, *self.attachments.values()) for p in part.parameters()}
        if not taken.isdisjoint(module.parameters()):
            raise ValueError(
                f"{name!r} shares parameters with the model or another attached module, which a saved file could not "
                "restore. Attach modules with a common part as one, which returns a dict of losses."
            )
        self._forget_graphs()
        self.attachments[name], self._ranks_synced = attachment.to(self.device), False
        self.optimizers.add(f"attached_{name}", attachment)

    def reconfigure(self, settings: Settings) -> None:
        """Takes on settings that differ only in what no network is built from."""
        old, self.settings = self.settings, settings
        self.optimizers.freeze(settings.model_kwargs.frozen)
        if (old.gamma, old.horizon) != (settings.gamma, settings.horizon):
            self._forget_graphs()

    def update_spec(self, explore: bool, override: RewardOverride | None = None) -> UpdateSpec:
        if override is not None:
            return UpdateSpec(world=False, override=override, adapting=True)
        frozen = self.optimizers.frozen
        spec = UpdateSpec(explore, world=not frozen >= WORLD, behavior="behavior" not in frozen)
        if not self.optimizers.stepping(spec):
            raise ValueError("Every part of the model is frozen, so there is nothing to train. Call thaw() first.")
        return spec

    def plan(self, total_updates: float) -> None:
        """Turns compilation on if it was asked for, or if this many updates, past and planned, repay it."""
        if not self.is_taped:
            level = level_for(self.settings, self.device, self.optimizers.parameter_count, total_updates)
            self.planned_level = max(self.planned_level, level)
        if self.settings.compile is True:
            self.runtime.raise_level(self.planned_level, required=True)

    @contextmanager
    def with_worker(self, updates: float) -> Iterator[None]:
        """Has a worker process for the block, if this many updates repay it. It is gone when the block ends."""
        if self.worker is not None or updates < _UPDATES_FOR_A_WORKER or not self.can_use_a_worker:
            yield
            return
        try:
            with Worker(self.runtime.generator) as worker:
                self.worker = worker
                yield
        finally:
            self.worker = None

    @default_modes()
    def batch(self, windows: Windows) -> Batch:
        def tensor(array: np.ndarray) -> Tensor:
            return upload(torch.from_numpy(array), self.device)

        rows = windows.previous_action, windows.reward, windows.is_first, windows.is_last, windows.is_terminal
        if windows.start and self.settings.schedule_kwargs.stored_states:
            start = self.agent.world.rssm.unpack({key: tensor(x) for key, x in windows.start.items()})
        else:
            start = torch.zeros(windows.reward.shape[1], self.agent.sizes.feature, device=self.device)
        optional = (None if x is None else tensor(x) for x in (windows.action_masks, windows.fresh, windows.cost))
        observation = {key: tensor(x) for key, x in windows.observation.items()}
        return Batch._make((observation, *map(tensor, rows), start, *optional))

    # One update

    @default_modes()
    def gradients(self, batch: Batch, spec: UpdateSpec) -> Update:
        """Moves no weight but a `SelfTrained` module's."""
        with self._threads_and_backend(), self.optimizers.keeping_requires_grad(), self._user_draws(spec):
            self._follow_changes()
            if not spec.world:
                self.agent.follow_edits()  # The EMA weights stand in for the world model.
            names = self.optimizers.stepping(spec)
            if self.previous is None or not self._is_pipelined(spec):
                return Update(batch, spec, self.run(self._batch_gradients, self.agent.losses, batch, spec, names))
            imagination = self._imagination(self.previous, spec)
            names = tuple(name for name in names if name not in self.optimizers.actors_and_critics(spec))
            # The replayed rewards are not those of an override, and without the user's code this half can be taped.
            on_replay = spec._replace(override=None, task=False) if spec.override else spec
            gradients = self.run(self._batch_gradients, self.agent.replay_losses, batch, on_replay, names)
            return Update(batch, spec, gradients, imagination)

    @default_modes()
    def apply(self, update: Update) -> tuple[dict[str, float], dict[str, np.ndarray] | None]:
        """Returns the metrics, and the batch's packed states. If a gradient is not finite, no weight moves for it.

        The states are None if that was the batch's gradient, and so nothing has changed.
        """
        batch, spec, gradients, imagination = update
        assert gradients.replayed is not None
        with threads_for(self.agent.is_small):
            replayed = Replayed(*(x.clone() for x in gradients.replayed))
            packed = self.agent.world.rssm.pack(replayed.feature)
            states = {key: x.to("cpu", non_blocking=True) for key, x in packed.items()}
            halves = _read_metrics(*(half for half in (gradients, imagination) if isinstance(half, Gradients)))
            if (metrics := halves[0])["skipped"]:
                return metrics, None
            self.previous = replayed if self._is_pipelined(spec) else None
            self._apply_half(gradients, metrics)
            if imagination is not None:
                second = (
                    self._apply_job(imagination)
                    if isinstance(imagination, Job)
                    else self._apply_half(imagination, halves[1])
                )
                metrics |= second | {"loss": metrics["loss"] + second["loss"]}
            if self.agent.average is not None:
                self.run(self.agent.average.follow, spec.world)
            if metrics.pop("centering_due", 0) and self.agent.center_rewards(batch):
                self.previous = None  # Its rewards have the old offset.
        return metrics, {key: x.numpy() for key, x in states.items()}

    @default_modes()
    def after_update(self, updates: int, upcoming: UpdateSpec) -> None:
        """Refreshes preconditioners when due, and starts the worker on `upcoming`, a guess at the next update."""
        self._updates = updates
        with threads_for(self.agent.is_small), self.optimizers.keeping_requires_grad():
            self.optimizers.maintain(updates, upcoming)
            self._follow_terminations()
            may_tape = self.graphs and not self.graphs.has_hooks and not upcoming.override
            if self.worker and may_tape and self.previous is not None:
                self.worker.start(self._imagination_job, (self.previous, upcoming), self._imagination_seed())

    def _batch_gradients(
        self, losses: Callable[..., Outcome], batch: Batch, spec: UpdateSpec, optimizers: tuple[str, ...]
    ) -> Gradients:
        if spec.world:
            self.agent.world.update_statistics(batch, spec.replayed)
            if self.agent.average is not None:
                self.agent.average.note_edits()
        return self._gradients(losses, batch, spec, optimizers)

    def _gradients(
        self, losses: Callable[..., Outcome], data: Batch | Replayed, spec: UpdateSpec, optimizers: tuple[str, ...]
    ) -> Gradients:
        with self.runtime.deferring() as statistics:
            outcome = losses(data, spec, self.runtime)
        observed, terms = outcome.observed, [(outcome.mean_losses, outcome.metrics)]
        if observed is not None and not spec.adapting:
            terms += [(attachment(observed), {}) for attachment in self.attachments.values()]
        means, metrics = merge_terms(terms)
        loss = torch.stack(list(means.values())).sum()
        norms = self.optimizers.backward(loss, optimizers)
        finite = torch.stack([ranks.mean(loss.detach()), *norms.values()]).isfinite().all()
        metrics |= {f"{name}_loss": x.detach() for name, x in means.items()}
        metrics |= norms | {"loss": loss.detach(), "skipped": 1 - finite.float()}
        replayed = None if observed is None else self.agent.world.replayed(observed.detach())
        return Gradients(optimizers, metrics, statistics, replayed)

    def _apply_half(self, gradients: Gradients, metrics: dict[str, float]) -> dict[str, float]:
        if not metrics["skipped"]:
            self.run(self._prepare_step, gradients.optimizers, gradients.statistics)
            self.run(self.optimizers.step, gradients.optimizers)
        return metrics

    @torch.no_grad()
    def _prepare_step(self, optimizers: tuple[str, ...], statistics: list[Deferred]) -> None:
        """Moves the running statistics and the optimisers' moments, and no weight."""
        for move, args in statistics:
            move(*args)
        for name in optimizers:
            self.optimizers[name].prepare_step()

    # The second half of a pipelined update

    def _is_pipelined(self, spec: UpdateSpec) -> bool:
        separable = spec.world and spec.behavior and not self.agent.exploration.trains_actor
        return self.settings.schedule_kwargs.pipelined and separable and spec.replayed

    def _imagination(self, previous: Replayed, spec: UpdateSpec) -> Gradients | Job[Gradients]:
        seed, generator = self._imagination_seed(), self.runtime.generator
        if self.worker and (job := self.worker.claim(self._imagination_job, (previous, spec), seed)):
            return job
        state = generator.get_state()
        try:
            generator.manual_seed(seed)
            return self.run(self._imagination_gradients, previous, spec)
        finally:
            generator.set_state(state)

    def _imagination_seed(self) -> int:
        """This half draws from a stream of its own, which follows from the generator's state between two updates."""
        return seed_from(self.runtime.generator, "imagination")

    def _imagination_gradients(self, previous: Replayed, spec: UpdateSpec) -> Gradients:
        return self._gradients(self.agent.imagination_losses, previous, spec, self.optimizers.actors_and_critics(spec))

    def _imagination_job(self, previous: Replayed, spec: UpdateSpec) -> Gradients:
        """What the worker computes, on copies of all tensors."""
        gradients = self._imagination_gradients(previous, spec)
        self._prepare_step(gradients.optimizers, gradients.statistics)
        return gradients._replace(statistics=[])

    def _apply_job(self, job: Job[Gradients]) -> dict[str, float]:
        """As `_apply_half`, for gradients whose step the worker has prepared."""
        (metrics,) = _read_metrics(gradients := job.result())
        if not metrics["skipped"]:
            job.commit()
            self.run(self.optimizers.step, gradients.optimizers)
        return metrics

    # Running passes, following the user's changes, and saving

    def run(self, function: Callable[..., Result], *args: Any) -> Result:
        """Replays one pass of an update, or calls it if it may run the user's code."""
        has_own_reward = any(isinstance(x, UpdateSpec) and x.override for x in args)
        # On a GPU all passes stay on one stream, with graphs or without.
        avoids_user_modules = self.is_taped and function == self._imagination_gradients
        has_user_code = has_own_reward or (self._has_user_modules and not avoids_user_modules)
        return function(*args) if self.graphs is None or has_user_code else self.graphs.run(function, *args)

    def _threads_and_backend(self) -> AbstractContextManager[None]:
        """On a CPU, a small model is faster on fewer threads, and a large one may be faster under oneDNN."""
        return threads_for(True) if self.agent.is_small else fastest_large_products(self.precision, self.device)

    def _user_draws(self, spec: UpdateSpec) -> AbstractContextManager[None]:
        """A user's own code, such as a `Dropout`, may draw from torch's global generators."""
        has_user_code = self._has_user_modules or spec.override
        return global_draws_from(self.runtime.generator, self.device) if has_user_code else nullcontext()

    def _follow_changes(self) -> None:
        """Follows the user's changes to the networks since the last update, and turns compilation on when it is due."""
        if not self._ranks_synced and ranks.count() > 1:
            # Not when the model is built: one rank alone may load a model in order to predict with it.
            ranks.copy_from_first([*self.agent.state_dict().values(), *self._shared_state().values()])
            self._ranks_synced = True
        level = self.runtime.level
        if self.settings.compile == "auto" and self._updates >= _UNCOMPILED_UPDATES:
            self.runtime.raise_level(self.planned_level, required=False)
        self._follow_terminations()
        stale = self.graphs is not None and self.graphs.follow_networks()
        if self.optimizers.follow_freezing() or stale or self.runtime.level != level:
            self._forget_graphs()

    def _follow_terminations(self) -> None:
        """Reading a tensor costs a CPU nothing, so there imagination can skip a head whose output would be masked."""
        world = self.agent.world
        skips = self.is_taped and world.centering is not None and not world.centering.has_terminated
        if skips != world.skips_continue_head:
            world.skips_continue_head = skips
            self._forget_graphs()

    def _forget_graphs(self) -> None:
        for holder in (self.graphs, self.worker):
            if holder is not None:
                holder.clear()

    def _shared_state(self) -> dict[str, Tensor]:
        """What all ranks have in common."""
        attached = {f"attached.{name}": module.state_dict() for name, module in self.attachments.items()}
        flat = {f"{name}.{key}": x for name, state in attached.items() for key, x in state.items()}
        return self.optimizers.state_dict() | flat

    def state_dict(self) -> dict[str, Any]:
        previous = {} if self.previous is None else self.previous._asdict()
        return self._shared_state() | self.optimizers.freezing_state() | {_PREVIOUS + k: x for k, x in previous.items()}

    @default_modes()
    def load_state_dict(self, state: dict[str, Any], strict: bool = True) -> None:
        previous = {key.removeprefix(_PREVIOUS): x for key, x in state.items() if key.startswith(_PREVIOUS)}
        state = self.optimizers.load_freezing({key: x for key, x in state.items() if not key.startswith(_PREVIOUS)})
        self._forget_graphs()
        own = self._shared_state()
        odd = {key for key in own.keys() & state.keys() if own[key].shape != state[key].shape}
        if odd := odd | (own.keys() ^ state.keys() if strict else set()):
            raise RuntimeError(f"The optimiser state does not fit this model: {', '.join(sorted(odd)[:5])}.")
        for key in own.keys() & state.keys():
            own[key].copy_(state[key])
        self.previous = Replayed(**{k: x.to(self.device, copy=True) for k, x in previous.items()}) if previous else None
        self._updates = self.optimizers.steps
        self._follow_terminations()
