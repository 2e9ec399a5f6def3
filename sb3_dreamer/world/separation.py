"""Task Informed Abstractions (Fu et al. 2021): a second model takes over what has no bearing on the reward."""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor, nn

from sb3_dreamer.config import Settings
from sb3_dreamer.config.validation import NonNegativeFloat, PositiveInt
from sb3_dreamer.nn.layers import MLP, Linear, frozen
from sb3_dreamer.nn.runtime import Runtime, SelfTrained
from sb3_dreamer.nn.scan import scan
from sb3_dreamer.world.decoder import Decoder
from sb3_dreamer.world.encoder import Encoder
from sb3_dreamer.world.representation import Representation, Views
from sb3_dreamer.world.rssm import RSSM
from sb3_dreamer.world.specs import Observed, Sizes

_MASK_CHANNELS = 3


class Blend(NamedTuple):
    task: Tensor
    distractor: Tensor
    mask: Tensor
    """(N, height, width, 1): the task model's share of each pixel."""

    @property
    def joint(self) -> Tensor:
        return self.mask * self.task + (1 - self.mask) * self.distractor


class Adversary(SelfTrained):
    """Reads the reward from the distractor state, as well as it can."""

    def __init__(self, sizes: Sizes, layers: int) -> None:
        super().__init__()
        self.network = MLP(sizes.feature, sizes.units, layers, sizes.style, 1)

    def forward(self, feature: Tensor, reward: Tensor) -> Tensor:
        return 0.5 * (self.network(feature)[:, 0] - reward).square().mean()


class Separation(Representation):
    """The task model and a distractor model each paint the image, and a learned mask blends the two.

    The distractor model must also redraw the image alone, and must hide the reward from an adversary. Acting and
    imagination use the task model only, which also decodes all keys that are not images.

    With `relative`, the adversary's reward is standardised over the batch, and nothing is gained by making it do worse
    than the mean would. Then `adversary_scale` does not depend on the rewards' size.

    With `shared_decoder`, the distractor model's layer is also the image that it draws alone. So that layer shows all
    that the model knows, and the mask opens only where it fails. Otherwise the two layers may split the work any way.

    `image_weight` and `reward_weight` multiply `image_scale` and `reward_scale` of `model_kwargs`.
    """

    def __init__(
        self,
        sizes: Sizes,
        settings: Settings,
        adversary_scale: NonNegativeFloat = 20_000.0,
        adversary_steps: PositiveInt = 20,
        adversary_layers: PositiveInt = 2,
        relative: bool = False,
        distractor_scale: NonNegativeFloat = 1.5,
        distractor_kl_scale: NonNegativeFloat = 1.0,
        shared_decoder: bool = False,
        image_weight: NonNegativeFloat = 1.0,
        reward_weight: NonNegativeFloat = 1.0,
    ) -> None:
        super().__init__(sizes, settings)
        self.reward_weight, model = reward_weight, settings.model_kwargs
        settings = replace(settings, model_kwargs=replace(model, image_scale=image_weight * model.image_scale))
        images = {key: spec for key, spec in sizes.observations.items() if spec.kind == "image"}
        if not images:
            raise ValueError("representation='separation' needs an image, but no observation is read as one.")
        self.adversary_scale, self.adversary_steps, self.relative = adversary_scale, adversary_steps, relative
        self.distractor_scale, self.distractor_kl_scale = distractor_scale, distractor_kl_scale
        self.encoder = Encoder(images, settings.policy_kwargs)
        self.rssm = RSSM(sizes.action.size, self.encoder.size, settings.model_kwargs, sizes.style)
        self.task_decoder = Decoder(sizes, settings, _MASK_CHANNELS)
        self.distractor_decoder = Decoder(replace(sizes, observations=images), settings, _MASK_CHANNELS)
        self.lone_decoder = None if shared_decoder else Decoder(replace(sizes, observations=images), settings)
        self.image_keys, self.masks = list(images), nn.ModuleList(Linear(2 * _MASK_CHANNELS, 1) for _ in images)
        self.adversary = Adversary(sizes, adversary_layers)

    def observe(self, observed: Observed, runtime: Runtime) -> tuple[Tensor, Tensor]:
        """The distractor model's (T, B, ...) states and posteriors. Each window starts it from zero."""
        batch, shape = observed.batch, observed.batch.reward.shape
        embed = runtime.run(self.encoder, {key: observed.inputs[key].flatten(0, 1) for key in self.image_keys})
        inputs = self.rssm.prepare(batch.previous_action.flatten(0, 1), embed, batch.is_first.flatten())
        steps = *(x.unflatten(0, shape) for x in inputs), self.rssm.latent.noise(runtime, *shape)
        return scan(self.rssm.observe, self.rssm, torch.zeros_like(batch.start), steps, runtime)

    def losses(self, observed: Observed, runtime: Runtime) -> dict[str, Tensor]:
        distractor, posterior = (x.flatten(0, 1) for x in self.observe(observed, runtime))
        inputs, reward = {key: x.flatten(0, 1) for key, x in observed.inputs.items()}, observed.batch.reward.flatten()
        if self.relative:
            reward = (reward - reward.mean()) / reward.std().clamp(min=1e-6 * reward.abs().max() + 1e-20)
        for _ in range(self.adversary_steps):
            runtime.descend(self.adversary, runtime.run(self.adversary, distractor.detach(), reward))
        with frozen(self.adversary):
            error = self.adversary(distractor, reward)
        if self.relative:
            error = torch.minimum(error, 0.5 * reward.square().mean())

        shape = observed.batch.reward.shape
        draws = self.rssm.draw_members(runtime, *shape), self.rssm.draw_shared(runtime, *shape)
        rows = distractor, posterior, *(x if x is None else x.flatten(0, 1) for x in draws)
        kl, _ = runtime.run(self.rssm.losses, *rows)
        losses = runtime.run(self._errors, observed.feature.flatten(0, 1), distractor, inputs)
        losses |= {f"distractor_{name}": self.distractor_kl_scale * loss for name, loss in kl.items()}
        losses = {name: loss.view_as(observed.batch.reward) for name, loss in losses.items()}
        return losses | {"adversary": -self.adversary_scale * error}

    def _errors(self, task: Tensor, distractor: Tensor, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        decoder, raw, other = self.task_decoder, self.task_decoder(task), self.distractor_decoder(distractor)
        errors = {f"decode_{key}": decoder.error(key, raw[key], inputs[key]) for key in decoder.flat_keys}
        for key, blend in self._blends(raw, other).items():
            errors[f"decode_{key}"] = decoder.distance(key, blend.joint, inputs[key])
        for key, alone in (self._layers(other) if self.lone_decoder is None else self.lone_decoder(distractor)).items():
            errors[f"distractor_decode_{key}"] = self.distractor_scale * decoder.error(key, alone, inputs[key])
        return errors

    def _layers(self, raw: dict[str, Tensor]) -> dict[str, Tensor]:
        """Raw outputs without the channels that make the masks."""
        return raw | {key: raw[key][..., :-_MASK_CHANNELS] for key in self.image_keys}

    def _blends(self, *raws: dict[str, Tensor]) -> dict[str, Blend]:
        """From the raw outputs of the task's decoder and of the distractor's."""
        blends, layers = {}, [self._layers(raw) for raw in raws]
        for key, mask in zip(self.image_keys, self.masks, strict=True):
            share = torch.sigmoid(mask(torch.cat([raw[key][..., -_MASK_CHANNELS:] for raw in raws], -1)))
            task, other = (self.task_decoder.mean(key, layer[key]) for layer in layers)
            blends[key] = Blend(task, other, share)
        return blends

    def decode(self, feature: Tensor) -> dict[str, Tensor]:
        """An image is the task model's layer alone, which means little where the mask is near 0."""
        return {key: self.task_decoder.mean(key, x) for key, x in self._layers(self.task_decoder(feature)).items()}

    def views(self, observed: Observed) -> dict[str, Views]:
        draws, shape = Runtime(observed.feature.device), observed.feature.shape[:2]
        task_raw, views = self.task_decoder(observed.feature.flatten(0, 1)), {}
        distractor_raw = self.distractor_decoder(self.observe(observed, draws)[0].flatten(0, 1))
        for key, blend in self._blends(task_raw, distractor_raw).items():
            joint, task, other, mask = (x.unflatten(0, shape) for x in (blend.joint, *blend))
            views[key] = Views([joint, mask * task, other], [mask[..., 0]])
        return views
