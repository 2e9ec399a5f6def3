"""The recurrent policy as one file that runs without this package."""

import copy
import io
import logging
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor, nn

from sb3_dreamer.behavior.masks import legalized
from sb3_dreamer.io.files import replacing
from sb3_dreamer.nn.layers import Precision, set_precision
from sb3_dreamer.utils.extras import require

if TYPE_CHECKING:
    from sb3_dreamer.policies import DreamerPolicy


def _dtype(dtype: Any) -> torch.dtype:
    return torch.from_numpy(np.zeros(0, dtype)).dtype


def _is_finite(x: Tensor) -> Tensor:
    """(N,): whether all of a row is finite in float32."""
    return x.float().reshape(x.shape[0], -1).isfinite().all(1)


class Standalone(nn.Module):
    """`predict(deterministic=True)` on tensors, in float32.

    It takes each observation key, the state, the episode starts and, if the model has learned them, the action masks.
    It gives each action key and the next state. A file cannot raise an error, so a step with a reading that is not
    finite is skipped: the state stays, and the last action is repeated.
    """

    def __init__(self, policy: "DreamerPolicy") -> None:
        super().__init__()
        self.agent = copy.deepcopy(policy.agent).cpu().requires_grad_(False)
        set_precision(self.agent, Precision())
        # Else the file would carry their weights.
        self.agent.world, self.agent.actor = self.agent.settled.world, self.agent.settled.actor
        self.agent.average = None
        del self.agent.critic, self.agent.world.representation, self.agent.exploration
        self.observations, self.actions = policy.observation_codec, policy.action_codec
        self.masked = policy.settings.policy_kwargs.action_masks
        self.widths = [self.agent.sizes.feature, self.agent.sizes.action.size]

    def example(self) -> dict[str, Tensor]:
        """Inputs for two environments, by name."""
        codec, prefix = self.observations, "" if self.observations.bare else "observation/"
        inputs = {
            prefix + key: torch.zeros(2, *spec.shape, dtype=_dtype(codec.leaves[key].dtype))
            for key, spec in codec.specs.items()
        }
        inputs |= {"state": torch.zeros(2, sum(self.widths)), "episode_start": torch.ones(2, dtype=torch.bool)}
        masks = torch.ones(2, len(self.actions.mask_order), dtype=torch.bool)
        return inputs | {"action_masks": masks} if self.masked else inputs

    def output_names(self) -> list[str]:
        bare = self.actions.leaves.get("action") is self.actions.space
        return [*(key if bare else f"action/{key}" for key in self.actions.leaves), "next_state"]

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        codec, observation = self.observations, {}
        for (key, spec), x in zip(codec.specs.items(), inputs, strict=False):
            low = torch.tensor(np.array(codec.ranges[key][0], np.int64)) if key in codec.ranges else None
            observation[key] = x.to(getattr(torch, spec.dtype or "float32")) if low is None else x.long() - low
        state, is_first, *masks = inputs[len(observation) :]
        legal = masks[0][:, torch.tensor(self.actions.mask_order)] if masks else None
        state = torch.where((_is_finite(state) & ~is_first)[:, None], state, 0)
        feature, previous = state.split(self.widths, -1)
        following = torch.cat(self.agent.act(feature, previous, observation, is_first, None, False, None, legal), -1)
        for x in (*filter(torch.is_floating_point, inputs[: len(observation)]), following):
            following = torch.where(_is_finite(x)[:, None], following, state)
        feature, action = following.split(self.widths, -1)
        action = legalized(action, self.actions.spec, legal)
        return *self._decoded(action), torch.cat([feature, action], -1)

    def _decoded(self, action: Tensor) -> list[Tensor]:
        """As `ActionCodec.decode_leaves`."""
        codec, spec = self.actions, self.actions.spec
        parts = []
        # torch cannot save an empty constant.
        if spec.continuous:
            parts.append(
                torch.tensor(codec.centre) + torch.tensor(codec.radius) * action[:, : spec.continuous].double()
            )
        for chosen, at in zip(
            spec.choices(action[:, spec.continuous :]) if spec.groups else (), codec.groups.values(), strict=True
        ):
            parts.append(torch.tensor(codec.low[at]) + chosen.argmax(1))
        row = torch.cat(parts, 1)[:, torch.tensor(codec.order)]
        row = torch.where(torch.tensor(codec.whole), row.round(), row)
        row = row.maximum(torch.tensor(codec.low)).minimum(torch.tensor(codec.high))
        return [
            x.reshape(row.shape[0], *leaf.shape or ()).to(_dtype(leaf.dtype))
            for x, leaf in zip(row.split(codec.sizes, 1), codec.leaves.values(), strict=True)
        ]


def _log1p(x: Tensor) -> Tensor:
    """ONNX has no log1p, and log(1 + x) would round a small x away."""
    small = x.clamp(-0.01, 0.01)
    return torch.where(x == small, small * (1 - small * (1 / 2 - small / 3)), torch.log(1 + x))


@contextmanager
def _quiet_onnx_exporter() -> Iterator[None]:
    """Hides the warnings that are about torch's own workings, such as that torchvision is not installed."""
    logger = logging.getLogger("torch.onnx._internal.exporter._registration")
    logger.addFilter(is_relevant := lambda record: "torchvision" not in record.getMessage())
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "# The axis name|.*LeafSpec")
            yield
    finally:
        logger.removeFilter(is_relevant)


def export(policy: "DreamerPolicy", path: Path) -> None:
    if path.suffix not in (".onnx", ".pt2"):
        raise ValueError(f"The name {path.name!r} must end in .onnx, or in .pt2 for torch.export.")
    if path.suffix == ".onnx":
        require("onnxscript", "export")
    module = Standalone(policy).eval()
    example, batch = module.example(), torch.export.Dim("batch", min=1)
    shapes = (tuple({0: batch} for _ in example),)
    with torch.no_grad():  # By which a user's extractor knows that it acts.
        program = torch.export.export(module, tuple(example.values()), dynamic_shapes=shapes, strict=False)
    if path.suffix == ".pt2":
        torch.export.save(program, buffer := io.BytesIO())
        data = buffer.getvalue()
    else:
        names: Any = {"input_names": list(example), "output_names": module.output_names()}
        with _quiet_onnx_exporter():
            program = program.run_decompositions({torch.ops.aten.log1p.default: _log1p})
            converted = torch.onnx.export(program, dynamic_shapes=shapes, verbose=False, **names)
        assert converted is not None
        data = converted.model_proto.SerializeToString()
    with replacing(path) as file:
        file.write(data)
