"""The world model and its loss."""

from collections.abc import Iterable
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils._pytree import tree_map

from sb3_dreamer.config import Settings
from sb3_dreamer.nn.layers import MLP, Style, dropped, is_frozen, shrink_weights
from sb3_dreamer.nn.outputs import make_output
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.nn.scan import scan
from sb3_dreamer.world.centering import Centering
from sb3_dreamer.world.cost import CostHead
from sb3_dreamer.world.decoder_free import Inverse, Nothing, Redundancy
from sb3_dreamer.world.encoder import Encoder
from sb3_dreamer.world.goals import GoalEncoder, GoalRSSM
from sb3_dreamer.world.inputs import Inputs, flat_width
from sb3_dreamer.world.memory import Memory
from sb3_dreamer.world.overfitting import Overfitting
from sb3_dreamer.world.reconstruction import Reconstruction
from sb3_dreamer.world.representation import Representation
from sb3_dreamer.world.reward import ConditionalRewardHead, RewardHead
from sb3_dreamer.world.rssm import RSSM, Carry
from sb3_dreamer.world.separation import Separation
from sb3_dreamer.world.specs import ActionSpec, Batch, ObservationSpec, Observed, Replayed, Sizes
from sb3_dreamer.world.tabular import SymbolEncoder, TabularRSSM, refuse_unfit

REPRESENTATIONS: dict[str, type[Representation]] = {
    "reconstruction": Reconstruction,
    "separation": Separation,
    "inverse": Inverse,
    "redundancy": Redundancy,
    "none": Nothing,
}

Named = dict[str, Tensor]
# Loss terms, and metrics.
Terms = tuple[Named, Named]


def merge_terms(parts: Iterable[Terms]) -> Terms:
    """One pair of loss terms and metrics from several."""
    losses: Named = {}
    metrics: Named = {}
    for more_losses, more_metrics in parts:
        if repeated := losses.keys() & more_losses.keys():
            raise ValueError(f"Two loss terms are called {min(repeated)!r}. Give yours another name.")
        losses, metrics = losses | more_losses, metrics | more_metrics
    return losses, metrics


class WorldModel(nn.Module):
    def __init__(
        self,
        observations: dict[str, ObservationSpec],
        action: ActionSpec,
        settings: Settings,
        encoder: Any = None,
    ) -> None:
        """`encoder` is the user's module, if any. It has a `size`, and takes the observations as they are, by key."""
        super().__init__()
        self.settings, self.gamma = settings.model_kwargs, settings.gamma
        self.head_gamma = (settings.gamma or 1.0) if self.settings.learn_discount else 1.0
        """The discount that the continue head's target includes. It stays when `gamma` changes."""
        policy, model = settings.policy_kwargs, self.settings
        units, style = policy.units, Style(policy.norm, policy.activation)
        self.inputs = Inputs(observations, policy)
        self.encodes_raw = encoder is not None
        rssm: RSSM
        if model.latent == "observation":
            refuse_unfit(observations, action, settings)
            encoder = SymbolEncoder(observations)
            rssm = TabularRSSM(action.size, encoder.size, model, style)
        elif any(spec.is_goal for spec in observations.values()):
            encoder = GoalEncoder(self.inputs.specs, policy)
            rssm = GoalRSSM(action.size, encoder, model, style)
        else:
            encoder = Encoder(self.inputs.specs, policy) if encoder is None else encoder
            rssm = RSSM(action.size, encoder.size, model, style)
        self.encoder, self.rssm = encoder, rssm
        widths = self.encoder.size, rssm.deter, rssm.stoch, units
        self.sizes = sizes = Sizes(self.inputs.specs, action, *widths, style, rssm.latent.classes)
        self.reward_output = make_output(model.reward_output, model.bins, model.bin_limit)
        head = ConditionalRewardHead if model.conditional_reward and model.continue_head else RewardHead
        self.reward_head = head(sizes.feature, units, model.reward_layers, style, self.reward_output.size)
        self.continue_head = MLP(sizes.feature, units, model.continue_layers, style, 1) if model.continue_head else None
        masked = policy.action_masks and action.groups
        self.mask_head = MLP(sizes.feature, units, 1, style, sum(action.widths[1:]), scale=0.0) if masked else None
        self.cost_head = None if settings.cost_limit is None else CostHead(sizes, model)
        self.centering = Centering() if model.center_rewards else None
        self.skips_continue_head = False
        """The learner sets this while `centering` would mask that head's output anyway."""
        self.overfitting = Overfitting(model.overfit_decay) if model.overfit_decay else None
        choice = settings.representation
        representation = REPRESENTATIONS[choice] if isinstance(choice, str) else choice
        # The other representations exist to leave distractors out of the state, and the memory would bring them in.
        remembers = model.memory_scale and issubclass(representation, Reconstruction)
        self.memory = Memory(sizes, model.deter) if remembers else None
        self.representation: Representation = representation(sizes, settings, **settings.representation_kwargs)

    def step(
        self, carry: Carry, previous_action: Tensor, observation: Named, is_first: Tensor, noise: Tensor | None
    ) -> Carry:
        """The posterior carry after one more observation, for (N, ...) rows. Without `noise`, nothing is sampled."""
        embed = self.encoder(observation if self.encodes_raw else self.inputs(observation))
        carry, posterior = self.rssm.observe(carry, *self.rssm.prepare(previous_action, embed, is_first), noise)
        if noise is None and self.settings.evaluate_mean:
            return torch.cat([carry[:, : self.rssm.deter], self.rssm.latent.mean(posterior)], -1)
        return carry

    def update_statistics(self, batch: Batch, replayed: bool) -> None:
        """Takes a batch into the statistics that scale observations and rewards, before the networks read it.

        Of `replayed` windows, one step each is a fair sample of the observations.
        """
        if not is_frozen(self.rssm.cell):
            observation = {key: x[-1] if replayed else x.flatten(0, 1) for key, x in batch.observation.items()}
            self.inputs.adapt(observation)
            for module in self.encoder.modules():
                if isinstance(module, Encoder):
                    module.adapt(self.inputs, observation)
        if not is_frozen(self.reward_head):
            self.reward_output.calibrate(reward := self._reward_target(batch))
            self.reward_output.track(reward)
        if self.cost_head is not None and batch.cost is not None and not is_frozen(self.cost_head):
            self.cost_head.update_statistics(batch.cost)

    def regularize(self, rate: Tensor) -> None:
        """The weight decay that follows an optimiser's step at this learning rate."""
        if self.settings.recurrent_decay:
            # With no norm, growing weights give the loop from h through z to h a second, chaotic way to run. A state
            # that strays there never finds back to the observations, and its gradients explode.
            shrink_weights([self.rssm], self.settings.recurrent_decay * rate)
        if self.overfitting is not None:
            networks = self.rssm, self.reward_head, self.continue_head, self.cost_head
            self.overfitting.shrink([network for network in networks if network is not None])

    def observe(self, batch: Batch, runtime: Runtime, training: bool = True) -> Observed:
        """The posterior states of whole windows."""
        shape = batch.reward.shape
        observation = {key: x.flatten(0, 1) for key, x in batch.observation.items()}
        rows = [observation, batch.previous_action.flatten(0, 1), batch.is_first.flatten()]
        if self.settings.embed_dropout and training:
            rows.append(runtime.uniform(shape.numel(), self.sizes.embed))
        width = sum(map(flat_width, self.inputs.specs.values()))
        prepared = runtime.run_rows(self._prepare, *rows, floats_per_row=width)
        inputs, embed, *step_inputs = tree_map(lambda x: x.unflatten(0, shape), prepared)
        noise = self.rssm.latent.noise(runtime, *shape)
        feature, posterior = scan(self.rssm.observe, self.rssm, batch.start, (*step_inputs, noise), runtime)
        batch = batch._replace(observation=self.inputs.rounded(batch.observation))
        return Observed(batch, inputs, embed, feature, posterior)

    def _prepare(
        self, observation: Named, previous_action: Tensor, is_first: Tensor, uniform: Tensor | None = None
    ) -> tuple[Any, ...]:
        inputs = self.inputs(observation)
        embed = self.encoder(observation if self.encodes_raw else inputs)
        thinned = embed if uniform is None else dropped(embed, self.settings.embed_dropout, uniform)
        return inputs, embed, *self.rssm.prepare(previous_action, thinned, is_first)

    def predict(self, feature: Tensor) -> tuple[Tensor, Tensor]:
        """The reward on arriving at each state, and its discount: γ times the chance that it is not terminal."""
        discount, terminal = self._termination(feature)
        return self.reward(feature, terminal), discount

    def reward(self, feature: Tensor, terminal_probability: Tensor | None = None) -> Tensor:
        """The expected reward on arriving at each state, given the chance that it is terminal. None stands for 0."""
        reward = self.reward_head.mean(self.reward_output, feature, terminal_probability)
        return reward if self.centering is None else reward + self.centering.offset

    def terminal_probability(self, feature: Tensor) -> Tensor:
        """The chance that each state is terminal."""
        terminal = self._termination(feature)[1]
        return feature.new_zeros(feature.shape[:-1]) if terminal is None else terminal

    def _termination(self, feature: Tensor) -> tuple[Tensor, Tensor | None]:
        """Each state's discount, and the chance that it is terminal, which is None if the head is not run."""
        if self.continue_head is None or self.skips_continue_head:
            return feature.new_full(feature.shape[:-1], self.gamma), None
        goes_on = torch.sigmoid(self.continue_head(feature)[..., 0])
        discount = (self.gamma / self.head_gamma * goes_on).clamp(max=1)
        terminal = (1 - goes_on / self.head_gamma).clamp(min=0)
        if self.centering is None:
            return discount, terminal
        has_terminated = self.centering.has_terminated
        return torch.where(has_terminated, discount, self.gamma), terminal * has_terminated

    def legal(self, feature: Tensor) -> Tensor | None:
        """The discrete actions that are likely to be legal in each state, and at least one. None if all always are."""
        if self.mask_head is None:
            return None
        groups = self.sizes.action.choices(self.mask_head(feature.detach()))
        return torch.cat([(x >= x.amax(-2, keepdim=True).clamp(max=0)).flatten(-2) for x in groups], -1)

    def decode(self, feature: Tensor, exact: bool = False) -> Named:
        """(N, F) to the observations that the representation predicts, as `Inputs.restore` gives them.

        `exact` is for answers to the user, and not for use inside an update.
        """
        decoded = self.representation.decode(feature)
        return {key: self.inputs.restore(key, x, exact, eager=exact) for key, x in decoded.items()}

    def clipped(self, reward: Tensor) -> Tensor:
        """An environment's reward as the agent pursues it."""
        clip = self.settings.reward_clip
        return reward if clip is None else torch.tanh(reward) if clip == "tanh" else torch.sign(reward)

    def centered(self, reward: Tensor) -> Tensor:
        """The task's reward as the reward head and the critics learn it."""
        return reward if self.centering is None else reward - self.centering.offset

    def replayed(self, observed: Observed) -> Replayed:
        batch = observed.batch
        return Replayed(observed.feature, self._reward_target(batch), batch.is_last, batch.is_terminal)

    def _reward_target(self, batch: Batch) -> Tensor:
        reward = self.clipped(batch.reward)
        return reward if self.centering is None else self.centered(reward).masked_fill(batch.is_first, 0)

    def losses(self, observed: Observed, runtime: Runtime) -> Terms:
        """Weighted (T, B) loss terms, and metrics. A representation's term may be a scalar."""
        s, batch, read = self.settings, observed.batch, observed.feature
        if s.head_dropout:
            read = dropped(read, s.head_dropout, runtime.uniform(*read.shape))
        losses, metrics = self._state_losses(observed, read, runtime)
        if self.overfitting is not None:
            if batch.fresh is not None:
                runtime.defer(self.overfitting.measure, losses["prior"] + losses["reward"], batch.fresh)
            metrics["overfit_gap"] = self.overfitting.gap.clone()
        if self.centering is not None and not is_frozen(self.continue_head or self.reward_head):
            runtime.defer(self.centering.note_terminations, batch.is_first, batch.is_terminal)
        if self.centering is not None and not is_frozen(self.reward_head):
            metrics["centering_due"] = self.centering.is_due(self.clipped(batch.reward), batch.is_first)
        metrics |= self.representation.track(observed, metrics["kl"], runtime)
        losses |= self.rssm.window_losses(observed, self.inputs, runtime)
        if self.memory is not None and not is_frozen(self.rssm.cell):
            errors, *statistics = self.memory.loss(observed)
            losses["memory"] = s.memory_scale * errors
            runtime.defer(self.memory.track, *statistics)
        if self.mask_head is not None and (legal := batch.action_masks) is not None:
            errors = F.binary_cross_entropy_with_logits(self.mask_head(read), legal.float(), reduction="none")
            losses["masks"] = errors.sum(-1) * legal.any(-1)
        if self.cost_head is not None and batch.cost is not None:
            rows = (read if "reward" in s.gradient_heads else read.detach()).flatten(0, 1)
            errors = runtime.run(self.cost_head.loss, rows, batch.cost.flatten()).view_as(batch.cost)
            losses["cost"] = s.reward_scale * self.representation.reward_weight * errors
        shown = observed._replace(feature=read)
        shown = shown if "decoder" in s.gradient_heads else shown.detach()
        return merge_terms([(self.representation.losses(shown, runtime), {}), (losses, metrics)])

    @torch.no_grad()
    def validate(self, observed: Observed, runtime: Runtime) -> None:
        """Measures overfitting on the batch's `fresh` windows, as an update does, but trains on none."""
        if self.overfitting is not None and observed.batch.fresh is not None:
            losses = self._state_losses(observed, observed.feature, runtime)[0]
            self.overfitting.measure(losses["prior"] + losses["reward"], observed.batch.fresh)
        self.rssm.validate(observed)

    def _state_losses(self, observed: Observed, read: Tensor, runtime: Runtime) -> Terms:
        """The terms of the reward, termination and the KL divergence. The heads read `read`."""
        batch, shape = observed.batch, observed.batch.reward.shape
        draws = self.rssm.draw_members(runtime, *shape), self.rssm.draw_shared(runtime, *shape)
        rows = observed.feature, read, observed.posterior, self._reward_target(batch), batch.is_terminal, *draws
        losses, metrics = runtime.run(self._row_losses, *(x if x is None else x.flatten(0, 1) for x in rows))
        return {name: x.view(shape) for name, x in losses.items()}, metrics

    def _row_losses(
        self, feature: Tensor, read: Tensor, posterior: Tensor, reward: Tensor, ends: Tensor, *draws: Tensor | None
    ) -> Terms:
        s = self.settings
        reads = {head: read if head in s.gradient_heads else read.detach() for head in ("reward", "continue")}
        reward_error = self.reward_output.loss(self.reward_head.raw(reads["reward"], ends), reward[:, None])
        losses = {"reward": s.reward_scale * self.representation.reward_weight * reward_error[:, 0]}
        if self.continue_head is not None:
            label, weight = self.head_gamma * ~ends, torch.where(ends, s.terminal_weight, 1.0)
            logit = self.continue_head(reads["continue"])[:, 0]
            error = F.binary_cross_entropy_with_logits(logit, label, weight, reduction="none")
            losses["continue"] = s.continue_scale * error
        kl_losses, metrics = self.rssm.losses(feature, posterior, *draws)
        return losses | kl_losses, metrics
