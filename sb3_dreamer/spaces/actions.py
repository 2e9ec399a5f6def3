"""The actions of any Gymnasium space, to and from encoded ones."""

from typing import Any

import numpy as np
from gymnasium import spaces

from sb3_dreamer.spaces.readings import is_integer, value_range
from sb3_dreamer.spaces.structure import children, leaves, lookup
from sb3_dreamer.world.specs import ActionSpec

# An integer Box with more values than this is a rounded continuous action.
_MAX_BOX_CLASSES = 32


class ActionCodec:
    """The elements of all leaves stand in one row. Each is a continuous number or a categorical variable.

    A bound of the size `limit` or more means "none", unless the other bound is nearly as far out on the same side.
    """

    def __init__(self, space: spaces.Space, limit: float = 1e30) -> None:
        self.space, self.leaves = space, leaves(space, "action")
        ranges = [[bound.astype(float).ravel() for bound in value_range(leaf)] for leaf in self.leaves.values()]
        low, high = (np.concatenate(bounds) for bounds in zip(*ranges, strict=True))
        self.sizes = [len(bounds[0]) for bounds in ranges]
        self.whole = np.repeat([is_integer(leaf) for leaf in self.leaves.values()], self.sizes)
        in_box = np.repeat([isinstance(leaf, spaces.Box) for leaf in self.leaves.values()], self.sizes)
        huge = np.repeat([_huge(leaf) for leaf in self.leaves.values()], self.sizes)
        no_low, no_high = in_box & (low <= -huge), in_box & (high >= huge)
        # Before `limit` applies, so that the encoded form does not depend on it.
        counts = np.where(no_low | no_high, 2, high) - np.where(no_low | no_high, 0, low) + 1
        no_low |= in_box & (low <= -limit) & (high > low / 1000)
        no_high |= in_box & (high >= limit) & (low < high / 1000)
        self.unbounded = bool((no_low | no_high).any())
        self.low = np.where(no_low, np.where(no_high, -1, high - 2), low)
        self.high = np.where(no_high, self.low + 2, high)

        discrete = self.whole & (~in_box | (counts <= _MAX_BOX_CLASSES))
        self.continuous = np.flatnonzero(~discrete)
        self._no_low, self._no_high = no_low[self.continuous], no_high[self.continuous]
        self.groups = {int(k): np.flatnonzero(discrete & (counts == k)) for k in np.unique(counts[discrete])}
        self.spec = ActionSpec(len(self.continuous), tuple((k, len(at)) for k, at in self.groups.items()))
        # For each entry of the one-hot part, its place in masks that list the choices of one element after another.
        starts = np.cumsum(counts * discrete) - counts * discrete
        places = [(starts[at] + np.arange(k)[:, None]).ravel() for k, at in self.groups.items()]
        self.mask_order = np.concatenate([[], *places]).astype(int)
        self.order = np.concatenate([self.continuous, *self.groups.values()]).argsort()
        """For each element, its place among the continuous numbers followed by the groups' variables."""
        # Half a unit more on both sides gives the ends of a rounded range the same share as the other values.
        self.centre = ((self.low + self.high) / 2)[self.continuous]
        self.radius = ((self.high - self.low + self.whole) / 2)[self.continuous]

    def decode(self, encoded: np.ndarray) -> np.ndarray:
        """(N, A) to a batch of actions within the space. For a Dict or a Tuple that is an array of N objects."""
        parts = self.decode_leaves(encoded)
        if children(self.space) is None:
            return parts["action"]
        actions = np.empty(len(encoded), object)
        for i in range(len(encoded)):
            actions[i] = _nest(self.space, (), parts, i)
        return actions

    def decode_leaves(self, encoded: np.ndarray) -> dict[str, np.ndarray]:
        """(N, A) to a batch for each leaf of the space."""
        start = self.spec.continuous
        values = [self.centre + self.radius * encoded[:, :start]] if start else []
        for classes, at in self.groups.items():
            one_hot = encoded[:, start : start + classes * len(at)].reshape(-1, classes, len(at))
            values.append(self.low[at] + one_hot.argmax(1))
            start += classes * len(at)
        row = values[0] if len(values) == 1 else np.concatenate(values, 1)[:, self.order]
        if self.spec.continuous:
            row = np.minimum(np.maximum(np.rint(row, out=row, where=self.whole), self.low), self.high)

        parts, start = {}, 0
        for (key, leaf), size in zip(self.leaves.items(), self.sizes, strict=True):
            parts[key] = row[:, start : start + size].reshape(len(row), *leaf.shape or ()).astype(leaf.dtype)
            start += size
        return parts

    def encode_masks(self, masks: Any, count: int) -> np.ndarray:
        """sb3-contrib's masks for `count` environments, or one for all, laid out as the one-hot part of actions."""
        width, given = len(self.mask_order), np.asarray(masks)
        if not width:
            raise ValueError(f"Action masks need discrete actions, but the action space is {self.space}.")
        if given.dtype.kind not in "biuf" or given.size not in (width, count * width):
            raise ValueError(
                f"Action masks for {self.space} must be {width} booleans for each of {count} environments, one for "
                f"each choice of each element, but are {given.dtype} of shape {given.shape}."
            )
        legal, start = np.broadcast_to(given.reshape(-1, width) != 0, (count, width))[:, self.mask_order], 0
        for classes, at in self.groups.items():
            stuck = legal[:, start : start + classes * len(at)].reshape(count, classes, -1).sum(1).min(1) == 0
            if stuck.any():
                raise ValueError(f"The action masks of environment {stuck.argmax()} leave no legal action.")
            start += classes * len(at)
        return np.ascontiguousarray(legal)

    def encode(self, actions: Any) -> tuple[np.ndarray, bool]:
        """One action or a batch, in the form that `decode` gives, to (N, A), and whether it was a batch."""
        nested = children(self.space) is not None
        if nested and isinstance(actions, np.ndarray) and actions.dtype == object:
            return np.concatenate([self.encode(action)[0] for action in actions]), True
        parts, sizes = [], set()
        for key, leaf in self.leaves.items():
            try:
                part = np.asarray(lookup(actions, key) if nested else actions, float)
            except (KeyError, TypeError, ValueError):
                raise ValueError(f"{actions!r:.80} is not an action of {self.space}.") from None
            if leaf.shape not in (part.shape, part.shape[1:] if part.ndim else None):
                raise ValueError(f"The action {key!r} has shape {part.shape}, but should be {leaf.shape}, or a batch.")
            sizes.add(None if part.shape == leaf.shape else len(part))
            parts.append(part.reshape(-1, int(np.prod(leaf.shape or ()))))
        if len(sizes) > 1:
            raise ValueError(f"The parts of the action disagree about the number of environments: {sizes}.")
        row = np.concatenate(parts, 1)
        # A fixed action has a radius of 0.
        numbers = (row[:, self.continuous] - self.centre) / np.where(self.radius > 0, self.radius, 1)
        choices = [(row[:, at] - self.low[at])[:, None] == np.arange(k)[:, None] for k, at in self.groups.items()]
        if not (np.isfinite(numbers).all() and all(x.any(1).all() for x in choices)):
            raise ValueError(f"{actions!r:.80} is not an action of {self.space}.")
        encoded = np.concatenate([numbers, *(x.reshape(len(row), -1) for x in choices)], 1)
        return encoded.astype(np.float32), sizes != {None}

    def clipped(self, encoded: np.ndarray) -> np.ndarray:
        """Recorded actions (N, A), cut to the bounds as the environment would have. It cuts nothing that has none."""
        numbers = encoded[:, : self.spec.continuous]
        if (((numbers < -1.001) & self._no_low) | ((numbers > 1.001) & self._no_high)).any():
            raise ValueError(
                f"The action space {self.space} lacks bounds, so Dreamer acts between -1 and 1, or within 2 of the one "
                "bound, and the recorded actions go beyond that. Give the space finite bounds that hold them."
            )
        return encoded.clip(-1, 1)

    def describe(self) -> str:
        parts = [f"{self.spec.continuous} continuous"] if self.spec.continuous else []
        return ", ".join(parts + [f"{count} discrete with {classes} choices" for classes, count in self.spec.groups])


def _huge(space: spaces.Space) -> float:
    """The size from which a bound means "none". Environments write that as their number type's limit too."""
    if is_integer(space):
        return 2.0**31 - 2 if np.dtype(space.dtype).itemsize <= 4 else 2.0**53
    return 1e30


def _nest(space: spaces.Space, path: tuple[str, ...], parts: dict[str, np.ndarray], index: int) -> Any:
    inner = children(space)
    if inner is None:
        part = parts["/".join(path)]
        return part[index] if isinstance(space, spaces.Discrete) else part[index, ...]
    nested = {key: _nest(child, (*path, str(key)), parts, index) for key, child in inner.items()}
    return nested if isinstance(space, spaces.Dict) else tuple(nested.values())
