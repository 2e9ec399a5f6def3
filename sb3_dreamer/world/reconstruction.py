"""The default representation: the state must be enough to redraw the observation."""

from torch import Tensor

from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.settings import Settings
from sb3_dreamer.world.decoder import Decoder
from sb3_dreamer.world.inputs import flat_width
from sb3_dreamer.world.representation import Representation
from sb3_dreamer.world.specs import Observed, Sizes


class Reconstruction(Representation):
    def __init__(self, sizes: Sizes, settings: Settings) -> None:
        super().__init__(sizes, settings)
        self.decoder = Decoder(sizes, settings.policy_kwargs)
        model = settings.model_kwargs
        scales = {"vector": model.vector_scale, "symbols": model.symbols_scale, "image": model.image_scale}
        self.scales = {key: scales[spec.kind] for key, spec in sizes.observations.items()}
        self.width = sum(map(flat_width, sizes.observations.values()))

    def losses(self, observed: Observed, runtime: Runtime) -> dict[str, Tensor]:
        inputs = {key: x.flatten(0, 1) for key, x in observed.inputs.items()}
        feature = observed.feature.flatten(0, 1)
        errors = runtime.run_rows(self.decoder.errors, feature, inputs, floats_per_row=self.width)
        return {f"decode_{key}": self.scales[key] * error.mean() for key, error in errors.items()}
