"""The default representation: the state must be enough to redraw the observation."""

import torch
from torch import Tensor

from sb3_dreamer.config import Settings
from sb3_dreamer.nn.layers import MLP
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.world.decoder import Decoder
from sb3_dreamer.world.inputs import flat_width
from sb3_dreamer.world.representation import Representation
from sb3_dreamer.world.salience import Salience
from sb3_dreamer.world.specs import Observed, Sizes

_SALIENCE_SCALE = 2


class Reconstruction(Representation):
    image_share: Tensor | None
    """The share of `image_scale` that the warm-up has reached."""

    def __init__(self, sizes: Sizes, settings: Settings) -> None:
        super().__init__(sizes, settings)
        self.decoder = Decoder(sizes, settings, kl_budget=settings.model_kwargs.kl_budget)
        self.decode_terminals = settings.model_kwargs.decode_terminals
        self.width = sum(map(flat_width, sizes.observations.values()))
        self.salience = Salience(sizes.observations, settings.policy_kwargs.salience_grid)
        size = self.salience.size
        self.salience_head = MLP(sizes.feature, sizes.units, 1, sizes.style, size) if size else None
        self.warmup = settings.model_kwargs.image_warmup if self.decoder.image_groups else 0
        self.register_buffer("image_share", torch.tensor(1 / self.warmup) if self.warmup else None)

    def losses(self, observed: Observed, runtime: Runtime) -> dict[str, Tensor]:
        inputs = {key: x.flatten(0, 1) for key, x in observed.inputs.items()}
        errors = runtime.run_rows(self._errors, observed.feature.flatten(0, 1), inputs, floats_per_row=self.width)
        if not self.decode_terminals:
            errors = {key: error * ~observed.batch.is_terminal.flatten() for key, error in errors.items()}
        return {name: error.view_as(observed.batch.reward) for name, error in errors.items()}

    def _errors(self, feature: Tensor, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        errors = {}
        for key, error in self.decoder.errors(feature, inputs).items():
            is_image = self.decoder.specs[key].kind == "image"
            errors[f"decode_{key}"] = error * self.image_share if is_image and self.image_share is not None else error
        if self.salience_head is not None:
            errors["salience"] = _SALIENCE_SCALE * (self.salience_head(feature) - self.salience(inputs)).square().sum(1)
        return errors

    def track(self, observed: Observed, kl: Tensor, runtime: Runtime) -> dict[str, Tensor]:
        if self.warmup:
            runtime.defer(self._warm_up)
        if (budget := self.decoder.budget) is None:
            return {}
        # A posterior that is not being trained could not give way.
        if observed.posterior.requires_grad:
            vectors = {key: observed.inputs[key] for key in budget.places}
            runtime.defer(budget.adapt, vectors, observed.batch.is_first, kl)
        return {"noise_weight": (-budget.pressure).exp()}

    def _warm_up(self) -> None:
        assert self.image_share is not None
        self.image_share.add_(1 / self.warmup).clamp_(max=1)

    def decode(self, feature: Tensor) -> dict[str, Tensor]:
        return self.decoder.predict(feature)
