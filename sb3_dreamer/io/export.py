"""The recurrent policy as one file that runs without this package."""

import copy
import io
import json
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor, nn

from sb3_dreamer.behavior.masks import legalized
from sb3_dreamer.io.files import replacing
from sb3_dreamer.nn.layers import Precision, set_precision
from sb3_dreamer.spaces.readings import value_range
from sb3_dreamer.utils.extras import require
from sb3_dreamer.utils.version import __version__

if TYPE_CHECKING:
    from sb3_dreamer.policies import DreamerPolicy

# The oldest that torch writes. ONNX converts from it to any other.
_TORCH_OPSET, _LAYER_NORM_OPSET = 18, 17
# By observation key: the mean and the deviation of a `VecNormalize`, and the bound to which it clips.
Scales = Mapping[str, tuple[np.ndarray, np.ndarray, float]]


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

    def __init__(self, policy: "DreamerPolicy", scales: Scales) -> None:
        super().__init__()
        self.scales = scales
        self.agent = copy.deepcopy(policy.agent).cpu().requires_grad_(False)
        set_precision(self.agent, Precision())
        # Else the file would carry their weights.
        self.agent.world, self.agent.actor = self.agent.inference_networks.world, self.agent.inference_networks.actor
        self.agent.average = self.agent.cost_critic = self.agent.explorer_cost_critic = None
        self.agent.world.cost_head = self.agent.world.memory = None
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

    def metadata(self) -> dict[str, str]:
        """The spaces are JSON, under the names of the inputs and the outputs."""
        seen = [self.observations.leaves[key] for key in self.observations.specs]
        return {
            "sb3_dreamer_version": __version__,
            "observation_space": json.dumps(dict(zip(self.example(), map(_described, seen), strict=False))),
            "action_space": json.dumps(
                dict(zip(self.output_names(), map(_described, self.actions.leaves.values()), strict=False))
            ),
            "state_size": str(sum(self.widths)),
        }

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        codec, observation = self.observations, {}
        for (key, spec), x in zip(codec.specs.items(), inputs, strict=False):
            if key in self.scales:
                mean, deviation, bound = self.scales[key]
                x = ((x.double() - torch.tensor(mean)) / torch.tensor(deviation)).float().clamp(-bound, bound)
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


def _plain_bound(bound: np.ndarray) -> Any:
    """None where there is none, and one number if all elements have the same."""
    values = bound.astype(object)
    values[~np.isfinite(bound)] = None
    return values.flat[0] if (bound == bound.flat[0]).all() else values.tolist()


def _described(space: spaces.Space) -> dict[str, Any]:
    low, high = map(_plain_bound, value_range(space))
    shape = [int(side) for side in space.shape or ()]
    return {"type": type(space).__name__, "shape": shape, "dtype": str(space.dtype), "low": low, "high": high}


def _log1p(x: Tensor) -> Tensor:
    """ONNX has no log1p, and log(1 + x) would round a small x away."""
    small = x.clamp(-0.01, 0.01)
    return torch.where(x == small, small * (1 - small * (1 / 2 - small / 3)), torch.log(1 + x))


def _layer_norm(
    x: Tensor, shape: list[int], gain: Tensor | None = None, shift: Tensor | None = None, eps: float = 1e-5, *_: Any
) -> Tensor:
    """For opsets that have no such operator."""
    axes = list(range(-len(shape), 0))
    x = x - x.mean(axes, keepdim=True)
    x = x * torch.rsqrt((x * x).mean(axes, keepdim=True) + eps)
    x = x if gain is None else x * gain
    return x if shift is None else x + shift


def _split(x: Tensor, sizes: int | list[int], dim: int = 0) -> list[Tensor]:
    """ONNX cannot convert its Split to an older opset."""
    if isinstance(sizes, int):
        sizes = [min(sizes, x.shape[dim] - start) for start in range(0, x.shape[dim], sizes)]
    return [x.narrow(dim, sum(sizes[:i]), size) for i, size in enumerate(sizes)]


def _chunk(x: Tensor, chunks: int, dim: int = 0) -> list[Tensor]:
    return _split(x, -(-x.shape[dim] // chunks), dim)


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


def _as_onnx(
    program: torch.export.ExportedProgram, opset: int | None, metadata: dict[str, str], **options: Any
) -> bytes:
    onnx, aten = require("onnx", "export"), torch.ops.aten
    splits: Any = {aten.split.Tensor: _split, aten.split_with_sizes.default: _split, aten.chunk.default: _chunk}
    norms = {aten.layer_norm.default: _layer_norm} if opset is not None and opset < _LAYER_NORM_OPSET else {}
    with _quiet_onnx_exporter():
        program = program.run_decompositions({aten.log1p.default: _log1p} | splits | norms)
        converted = torch.onnx.export(program, opset_version=opset and _TORCH_OPSET, verbose=False, **options)
    assert converted is not None
    model = converted.model_proto
    if opset is not None:
        try:
            model = onnx.version_converter.convert_version(model, opset)
        except RuntimeError as error:
            raise ValueError(f"ONNX cannot convert this policy to opset {opset}. Try {_TORCH_OPSET}. {error}") from None
    onnx.helper.set_model_props(model, metadata)
    return model.SerializeToString()


def export(policy: "DreamerPolicy", path: Path, opset: int | None, scales: Scales) -> None:
    if path.suffix not in (".onnx", ".pt2"):
        raise ValueError(f"The name {path.name!r} must end in .onnx, or in .pt2 for torch.export.")
    if path.suffix == ".onnx":
        require("onnxscript", "export")
    elif opset is not None:
        raise ValueError(f"opset={opset} would be ignored, because {path.name!r} is not an .onnx file.")
    module = Standalone(policy, scales).eval()
    example, batch = module.example(), torch.export.Dim("batch", min=1)
    shapes = (tuple({0: batch} for _ in example),)
    with torch.no_grad():  # By which a user's extractor knows that it acts.
        program = torch.export.export(module, tuple(example.values()), dynamic_shapes=shapes, strict=False)
    if path.suffix == ".pt2":
        torch.export.save(program, buffer := io.BytesIO(), extra_files=module.metadata())
        data = buffer.getvalue()
    else:
        names: Any = {"input_names": list(example), "output_names": module.output_names()}
        data = _as_onnx(program, opset, module.metadata(), dynamic_shapes=shapes, **names)
    with replacing(path) as file:
        file.write(data)
