"""An environment's observations as named arrays, checked and in the form that the replay stores."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from sb3_dreamer.config.validation import check_keys
from sb3_dreamer.spaces.readings import exact_dtype, guess, is_integer, spec_for, symbol_range, value_range
from sb3_dreamer.spaces.structure import children, leaves, lookup
from sb3_dreamer.spaces.text import Tokens
from sb3_dreamer.world.specs import ObservationSpec

_MAX_FLOAT32 = np.finfo(np.float32).max


def fits_float32(array: np.ndarray) -> np.ndarray:
    """Which entries are finite, and stay so in float32."""
    return np.abs(array) <= _MAX_FLOAT32


def observation_specs(
    space: spaces.Space,
    overrides: Mapping[str, str],
    normalized: Collection[str] = (),
    minigrid: bool = False,
    grids_as_images: bool = False,
) -> dict[str, ObservationSpec]:
    """How each key is read. The keys in `normalized` arrive as floats of any size, whatever their space says."""
    flat = {key: leaf for key, leaf in leaves(space, "observation").items() if 0 not in (leaf.shape or ())}
    check_keys(overrides, flat, "policy_kwargs['observations']")
    for key in normalized:
        dtype = np.float32 if exact_dtype(flat[key]) == "float32" else np.float64
        flat[key] = spaces.Box(-np.inf, np.inf, flat[key].shape, dtype)
    guesses = {key: guess(leaf, minigrid, grids_as_images) for key, leaf in flat.items()}
    return {key: spec_for(key, flat[key], reading) for key, reading in (guesses | dict(overrides)).items()}


class ObservationCodec:
    normalized: Collection[str] = ()
    """The keys that reach the model through `VecNormalize`, whose values the space does not describe."""

    def __init__(self, space: spaces.Space, specs: dict[str, ObservationSpec]) -> None:
        self.specs, self.bare = specs, children(space) is None
        self.leaves = leaves(space, "observation")
        self.ranges = {key: symbol_range(self.leaves[key]) for key, spec in specs.items() if spec.kind == "symbols"}
        self.dtypes = {key: self._storage_dtype(key) for key in specs}

    def _storage_dtype(self, key: str) -> np.dtype:
        spec = self.specs[key]
        if spec.kind == "symbols":
            return np.dtype(np.uint8 if spec.classes <= 256 else np.int32)
        in_bytes = spec.bounds is not None and spec.bounds[0] >= 0 and spec.bounds[1] <= 255
        return np.dtype(np.uint8 if in_bytes and is_integer(self.leaves[key]) else spec.dtype or np.float32)

    def encode(self, observation: Any) -> tuple[dict[str, np.ndarray], bool]:
        """New (N, ...) arrays from one observation or a batch, nested or flat, and whether it was a batch."""
        arrays, sizes = {}, {}
        for key in self.specs:
            try:
                value = observation if self.bare else lookup(observation, key)
            except KeyError:
                raise ValueError(f"The observation lacks the key {key!r}. Expected {', '.join(self.specs)}.") from None
            array = self._shaped(key, value)
            batched = array.ndim > len(self.specs[key].shape)
            sizes[key] = len(array) if batched else None
            arrays[key] = self._converted(key, array if batched else array[None])
        if len(set(sizes.values())) > 1:
            raise ValueError(f"The observation's keys disagree about the number of environments: {sizes}.")
        return arrays, batched

    def _shaped(self, key: str, value: Any) -> np.ndarray:
        leaf, shape = self.leaves[key], self.specs[key].shape
        array = leaf.encode(value) if isinstance(leaf, Tokens) else np.asarray(value)
        if array.dtype.kind not in "fiub":
            raise ValueError(f"The observation {key!r} should be numbers of shape {shape}, but is {value!r:.80}.")
        if shape in (array.shape, array.shape[1:] if array.ndim else None):
            return array
        # SB3's VecTransposeImage may stand in front of only one of the training and the evaluation environment.
        if len(shape) == 3 and array.ndim in (3, 4):
            for moved in (np.moveaxis(array, -1, -3), np.moveaxis(array, -3, -1)):
                if moved.shape[-3:] == shape:
                    return moved
        raise ValueError(
            f"The observation {key!r} has shape {array.shape}, but should be {shape}, or a batch of those."
        )

    def _converted(self, key: str, array: np.ndarray) -> np.ndarray:
        dtype = self.dtypes[key]
        if dtype.kind == "f":
            self._require(fits_float32(array), key, array, "is not a finite float32")
            return array.astype(dtype, order="C")
        if dtype == np.int64:
            with np.errstate(invalid="ignore"):
                converted = array.astype(dtype, order="C")
            self._require(converted == array, key, array, "is not an int64, as its space says. Give the space floats")
            return converted
        if key not in self.ranges and array.dtype == np.uint8:
            return array.astype(dtype, order="C")
        low, high = self.ranges.get(key, (0, 255))
        fits = (array >= low) & (array <= high)
        if array.dtype.kind == "f":
            fits &= array == np.floor(array)
        advice = "Correct the space, or read the key as 'vector' in policy_kwargs['observations']"
        self._require(fits, key, array, f"is not one of the whole numbers that its space allows. {advice}")
        return (array.astype(np.int64) - np.asarray(low, np.int64)).astype(dtype, order="C")

    @staticmethod
    def _require(good: np.ndarray, key: str, array: np.ndarray, fault: str) -> None:
        if np.count_nonzero(good) < good.size:
            index = tuple(np.argwhere(~good)[0])
            where = f" of environment {index[0]}" if len(array) > 1 else ""
            raise ValueError(f"The observation {key!r}{where} holds {array[index]}, which {fault}.")

    def decode(self, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Numbers in the form that `encode` gives, with any leading axes, as values of each key's own space."""
        decoded = {}
        for key, array in arrays.items():
            leaf = self.leaves[key]
            array = array.astype(np.int64) + np.asarray(self.ranges[key][0], np.int64) if key in self.ranges else array
            array = np.clip(array.round(), *value_range(leaf)) if is_integer(leaf) else array
            decoded[key] = array.astype(leaf.dtype)
        return decoded

    def decode_predicted(self, predicted: Mapping[str, Tensor]) -> dict[str, np.ndarray]:
        """As `decode`, for what a world model predicts, which is clipped to the space."""
        arrays = {key: x.cpu().numpy() for key, x in predicted.items()}
        decoded = self.decode({key: x for key, x in arrays.items() if key not in self.normalized})
        for key, x in decoded.items():
            if np.isfinite(bounds := value_range(self.leaves[key])).any():
                x[...] = x.clip(*bounds)
        return arrays | decoded

    def clamp(self, predicted: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Predictions in the form that `encode` gives, clipped to the space. Gradients pass straight through."""
        clamped = dict(predicted)
        for key, x in predicted.items():
            if key not in self.normalized and (x.is_floating_point() or key in self.ranges):
                first = self.ranges[key][0] if key in self.ranges else 0
                low, high = (torch.tensor(bound.astype(float) - first).to(x) for bound in value_range(self.leaves[key]))
                clamped[key] = x.detach().clamp(low, high) + (x - x.detach())
        return clamped

    def describe(self) -> list[str]:
        lines = []
        for key, spec in self.specs.items():
            leaf = self.leaves[key]
            if spec.kind == "image":
                reading = "an image of {}x{} with {} channels".format(*spec.resolution, spec.channels)
            elif spec.kind == "vector":
                reading = f"a vector of {spec.size}"
            elif isinstance(leaf, Tokens):
                reading = f"text of up to {spec.size} {'words' if leaf.alphabet is None else 'characters'}"
            else:
                reading = f"{spec.size} symbols of {spec.classes} kinds"
            lines.append(f"{key!r} {spec.shape} is read as {reading}")
        return lines
