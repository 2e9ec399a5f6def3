"""One update: a batch in, metrics and fresh states out."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from sb3_dreamer.agent import Agent, RewardOverride, UpdateSpec, merge_terms
from sb3_dreamer.behavior.actor import Actor
from sb3_dreamer.behavior.critic import Critic
from sb3_dreamer.behavior.data_policy import DataPolicy
from sb3_dreamer.exploration import Explorer
from sb3_dreamer.learner.attachment import Attachment
from sb3_dreamer.learner.backward import Backward
from sb3_dreamer.learner.compilation import CompilingRuntime, Level, level_for
from sb3_dreamer.learner.cuda_graphs import GraphCache, upload
from sb3_dreamer.learner.precision import choose_precision
from sb3_dreamer.nn import ranks
from sb3_dreamer.nn.layers import set_product_dtype
from sb3_dreamer.nn.optimizer import Optimizer
from sb3_dreamer.nn.runtime import Result, default_modes
from sb3_dreamer.nn.threads import helped
from sb3_dreamer.replay import Windows
from sb3_dreamer.settings.model import Part
from sb3_dreamer.settings.schema import Network
from sb3_dreamer.settings.validation import checked
from sb3_dreamer.world.model import Named
from sb3_dreamer.world.specs import Batch, Observed

_KINDS: dict[type, Network] = {Actor: "actor", Critic: "critic", DataPolicy: "critic", Explorer: "explorer"}
# Under `compile="auto"`, a model's first updates do not wait for the compiler, so that a fault shows at once.
_UNCOMPILED_UPDATES = 10
_WORLD = frozenset({"posterior", "prior", "decoder", "heads"})


class Gradients(NamedTuple):
    """The outcome of a backward pass. The gradients themselves wait in the optimisers."""

    spec: UpdateSpec
    finite: Tensor
    metrics: Named
    states: Named
    """The batch's posterior states, packed."""

    def to_host(self) -> tuple[dict[str, float], dict[str, np.ndarray]]:
        """The metrics and the states. This is the one place where an update waits for its device."""
        states = {key: x.to("cpu", non_blocking=True) for key, x in self.states.items()}
        # This copy is queued behind those, and waited for.
        values = torch.stack([*self.metrics.values()]).tolist()
        return dict(zip(self.metrics, values, strict=True)), {key: x.numpy() for key, x in states.items()}


def _kind(part: nn.Module) -> Network:
    return next((kind for base, kind in _KINDS.items() if isinstance(part, base)), "model")


class Learner:
    """Owns the optimisers and the update's random numbers, and decides on precision and compilation."""

    @default_modes()
    def __init__(self, agent: Agent, device: torch.device) -> None:
        self.agent, self.device, self.settings = agent, device, agent.settings
        self.runtime = CompilingRuntime(device)
        self.dtype, min_product = choose_precision(self.settings.precision, device)
        set_product_dtype(agent, self.dtype, min_product)
        self.attachments: dict[str, Attachment] = {}
        self.optimizers: dict[str, Optimizer] = {}
        self._trained: dict[str, nn.Module] = {}
        self._inner = agent.self_trained()
        for name, part in (self._inner | agent.groups(UpdateSpec(explore=True, offline=True))).items():
            self._add_optimizer(name, part)
        for name, inner in self._inner.items():
            self.runtime.descents[inner] = self.optimizers[name].descend
        self.parameter_count = sum(sum(optimizer.sizes) for optimizer in self.optimizers.values())
        self.planned_level, self._updates, self._shared = Level.NOTHING, 0, False
        # A graph replays kernels alone, so it would drop whatever a user's own code does in Python.
        built_in = isinstance(self.settings.exploration, str) and isinstance(self.settings.representation, str)
        built_in &= not self.settings.policy_kwargs.has_extractor
        if device.type == "cuda" and self.settings.compile is not False and built_in and ranks.count() == 1:
            self.runtime.graphs = GraphCache(agent, self.runtime.generator)
        self.freeze(self.expanded(self.settings.model_kwargs.frozen))
        self.set_learning_rate(self.settings.learning_rate)

    def _add_optimizer(self, name: str, part: nn.Module) -> None:
        taken = {p for optimizer in self.optimizers.values() for p in optimizer.parameters}
        if parameters := {key: p for key, p in part.named_parameters() if p.requires_grad and p not in taken}:
            self.optimizers[name] = Optimizer(parameters, self.settings.optimizer(_kind(part)))
            self._trained[name] = part

    @default_modes()
    def attach(self, name: str, module: nn.Module, detach: bool) -> None:
        attachment = Attachment(name, module, detach)
        if name in self.attachments:
            raise ValueError(f"A module is attached as {name!r} already. Give this one another name.")
        if set(module.parameters()) & {
            p for part in (self.agent, *self.attachments.values()) for p in part.parameters()
        }:
            raise ValueError(
                f"{name!r} shares parameters with the model or another attached module, which a saved file could not "
                "restore. Attach modules with a common part as one, which returns a dict of losses."
            )
        self.attachments[name], self.runtime.graphs = attachment.to(self.device), None
        self._add_optimizer(f"attached_{name}", attachment)
        self._shared = False

    @staticmethod
    def expanded(parts: Iterable[str]) -> frozenset[str]:
        """Checked names, with "world" as the parts that it stands for."""
        names = frozenset(checked(part, Part, "A part") for part in parts)
        return names - {"world"} | _WORLD if "world" in names else names

    @default_modes()
    def freeze(self, parts: frozenset[str]) -> None:
        """From now on exactly these parts are frozen."""
        self.frozen, modules = parts, self.agent.parts()
        fixed = {p for part in parts for module in modules[part] for p in module.parameters()}
        for optimizer in self.optimizers.values():
            for parameter in optimizer.parameters:
                parameter.requires_grad_(parameter not in fixed)
            optimizer.follow_freezing()
        self.runtime.forget_graphs()

    def update_spec(self, explore: bool, override: RewardOverride | None = None) -> UpdateSpec:
        if override is not None:
            return UpdateSpec(world=False, override=override)
        spec = UpdateSpec(explore, world=not self.frozen >= _WORLD, behavior="behavior" not in self.frozen)
        if not self._stepping(spec):
            raise ValueError("Every part of the model is frozen, so there is nothing to train. Call thaw() first.")
        return spec

    def _stepping(self, spec: UpdateSpec) -> list[str]:
        """The optimisers that step at the end of an update."""
        attached = [] if spec.override else [f"attached_{name}" for name in self.attachments]
        return [name for name in (*self.agent.groups(spec), *attached) if name in self.optimizers]

    def set_learning_rate(self, rate: float) -> None:
        options = self.settings.actor_critic_kwargs
        ratios = {
            "model": 1.0,
            "actor": options.actor_rate,
            "critic": options.critic_rate,
            "explorer": options.explorer_rate,
        }
        for name, part in self._trained.items():
            self.optimizers[name].learning_rate.fill_(rate * ratios[_kind(part)])

    def plan(self, total_updates: float) -> None:
        """Turns compilation on if it was asked for, or if this many updates, past and planned, repay it."""
        level = level_for(self.settings, self.device, self.parameter_count, total_updates)
        self.planned_level = max(self.planned_level, level)
        if self.settings.compile is True:
            self.runtime.raise_level(level, required=True)

    @default_modes()
    def batch(self, windows: Windows) -> Batch:
        def tensor(array: np.ndarray) -> Tensor:
            return upload(torch.from_numpy(array), self.device)

        rows = windows.previous_action, windows.reward, windows.is_first, windows.is_last, windows.is_terminal
        if windows.start and self.settings.schedule_kwargs.stored_states:
            start = self.agent.world.rssm.unpack({key: tensor(x) for key, x in windows.start.items()})
        else:
            start = torch.zeros(windows.reward.shape[1], self.agent.sizes.feature, device=self.device)
        masks, fresh = (None if x is None else tensor(x) for x in (windows.action_masks, windows.fresh))
        observation = {key: tensor(x) for key, x in windows.observation.items()}
        return Batch._make((observation, *map(tensor, rows), start, masks, fresh))

    @default_modes()
    def gradients(self, batch: Batch, spec: UpdateSpec) -> Gradients:
        """The first half of an update. It moves no weight but a `SelfTrained` module's, and so may be abandoned."""
        if not self._shared:
            # Not when the model is built: one rank alone may load a model in order to predict with it.
            ranks.copy_from_first([*self.agent.state_dict().values(), *self.state_dict().values()])
            self._shared = True
        if self.settings.compile == "auto" and self._updates >= _UNCOMPILED_UPDATES:
            self.runtime.raise_level(self.planned_level, required=False)
        return self._run(self._gradients, batch, spec)

    @default_modes()
    def apply(self, gradients: Gradients) -> None:
        """The second half. If a gradient is not finite, no weight moves."""
        self._run(self._apply, gradients.finite, gradients.spec)

    @default_modes()
    def maintain(self, updates: int, spec: UpdateSpec) -> None:
        """What only some updates are followed by, given how many the model has made in its life."""
        self._updates = updates
        with helped(self.agent.update_work, self.device) as helper:
            for name in (*self._stepping(spec._replace(task=True)), *(self._inner if spec.world else ())):
                self.optimizers[name].maintain(updates, helper)

    def _run(self, half: Callable[[Any, UpdateSpec], Result], tensors: Any, spec: UpdateSpec) -> Result:
        # A graph would drop whatever the user's reward function does in Python.
        return half(tensors, spec) if spec.override else self.runtime.run_pass(half, tensors, spec)

    def _gradients(self, batch: Batch, spec: UpdateSpec) -> Gradients:
        optimizers = {name: self.optimizers[name] for name in self._stepping(spec)}
        for optimizer in optimizers.values():
            optimizer.zero_grad()
        with helped(self.agent.update_work, self.device) as helper:
            if spec.world and "posterior" not in self.frozen:
                self.agent.world.update_statistics(batch, spec.replayed)
            observed = self.agent.observe(batch, spec, self.runtime)
            backward = Backward(observed, (p for each in optimizers.values() for p in each.parameters), helper)
            losses, metrics = self._backpropagate(batch, observed, spec, backward)
            norms = {f"{name}_grad_norm": optimizer.take_gradients() for name, optimizer in optimizers.items()}
        total = torch.stack(list(losses.values())).sum()
        finite = torch.stack([ranks.mean(total), *norms.values()]).isfinite().all()
        metrics |= {f"{name}_loss": loss for name, loss in losses.items()}
        metrics |= norms | {"loss": total, "skipped": 1 - finite.float()}
        return Gradients(spec, finite, metrics, self.agent.world.rssm.pack(observed.feature.detach()))

    def _backpropagate(
        self, batch: Batch, observed: Observed, spec: UpdateSpec, backward: Backward
    ) -> tuple[Named, Named]:
        """Leaves the gradients with the parameters, and returns the mean losses and the metrics."""
        parts = []
        for terms, metrics, trains_states in self.agent.branches(batch, backward.observed, spec, self.runtime):
            means = {name: term.mean() if term.ndim else term for name, term in terms.items()}
            backward.start(means.values(), trains_states)
            parts.append((means, metrics))
        attached = [] if spec.override else [attachment(observed) for attachment in self.attachments.values()]
        losses, metrics = merge_terms([*parts, *((terms, {}) for terms in attached)])
        backward.finish(loss for terms in attached for loss in terms.values())
        return {name: loss.detach() for name, loss in losses.items()}, metrics

    def _apply(self, finite: Tensor, spec: UpdateSpec) -> None:
        with helped(self.agent.update_work, self.device) as helper:
            # The world model's step is the longest. It stays with this thread, and the helper joins in.
            helper.share(partial(self.optimizers[name].step, finite, helper) for name in self._stepping(spec)[::-1])
            self.agent.after_step(spec, finite, self.optimizers)

    def state_dict(self) -> dict[str, Any]:
        parts: dict[str, Any] = self.optimizers | {f"attached.{name}": part for name, part in self.attachments.items()}
        return {f"{name}.{key}": value for name, part in parts.items() for key, value in part.state_dict().items()}

    def load_state_dict(self, state: dict[str, Any], strict: bool = True) -> None:
        own = self.state_dict()
        odd = {key for key in own.keys() & state.keys() if own[key].shape != state[key].shape}
        if odd := odd | (own.keys() ^ state.keys() if strict else set()):
            raise RuntimeError(f"The optimiser state does not fit this model: {', '.join(sorted(odd)[:5])}.")
        for key in own.keys() & state.keys():
            own[key].copy_(state[key])
        self._updates = max(
            int(optimizer.steps) for name, optimizer in self.optimizers.items() if name not in self._inner
        )
