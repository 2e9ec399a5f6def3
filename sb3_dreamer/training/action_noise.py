"""SB3's `ActionNoise` objects."""

import copy
from typing import Any

import numpy as np
from stable_baselines3.common.noise import (
    ActionNoise,
    NormalActionNoise,
    OrnsteinUhlenbeckActionNoise,
    VectorizedActionNoise,
)

_BUILT_IN = {kind.__name__: kind for kind in (NormalActionNoise, OrnsteinUhlenbeckActionNoise)}


class NoiseProcess:
    """A copy of the noise for each environment, which is reset with its episodes. As in SB3, its scale is -1 to 1."""

    def __init__(self, noise: ActionNoise, continuous: int) -> None:
        self.noise, self.continuous = noise, continuous
        self.copies: list[ActionNoise] = list(noise.noises) if isinstance(noise, VectorizedActionNoise) else []
        if not continuous:
            raise ValueError(
                f"{noise} needs continuous actions. Use action_noise={{'kind': 'epsilon', 'amount': 0.1}}."
            )

    def __call__(self, starts: np.ndarray) -> np.ndarray:
        """(n_envs, continuous). As in SB3, a noise of one number shifts all alike."""
        if len(self.copies) != len(starts):
            self.copies = [copy.deepcopy(self.base) for _ in starts]
        for i in np.flatnonzero(starts):
            self.copies[i].reset()
        shifts = np.stack([np.ravel(noise()) for noise in self.copies]).astype(np.float32)
        if shifts.shape[1] not in (1, self.continuous) or not np.isfinite(shifts).all():
            raise ValueError(f"action_noise must give {self.continuous} finite numbers, but gave {shifts[0]}.")
        return shifts + np.zeros(self.continuous, np.float32)

    @property
    def base(self) -> ActionNoise:
        return self.noise.base_noise if isinstance(self.noise, VectorizedActionNoise) else self.noise

    def to_data(self) -> list[Any]:
        """The noise and its copies. SB3's own kinds become plain data, and others stay to be pickled."""
        return [_to_data(noise) for noise in (self.base, *self.copies)]

    @classmethod
    def from_data(cls, data: list[Any], continuous: int) -> "NoiseProcess":
        base, *copies = map(_from_data, data)
        process = cls(base, continuous)
        process.copies = copies
        return process


def _to_data(noise: ActionNoise) -> Any:
    if type(noise) not in _BUILT_IN.values():
        return noise
    return {"kind": type(noise).__name__, "state": vars(noise) | {"_dtype": np.dtype(vars(noise)["_dtype"]).name}}


def _from_data(data: Any) -> ActionNoise:
    if isinstance(data, ActionNoise):
        return data
    noise = object.__new__(_BUILT_IN[data["kind"]])
    vars(noise).update(data["state"])
    return noise
