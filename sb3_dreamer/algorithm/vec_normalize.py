"""`VecNormalize`, whose statistics drift: the replay stores original values, and samples are normalised afresh."""

import warnings
from typing import Any

from stable_baselines3.common import vec_env
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_dreamer.replay import Windows
from sb3_dreamer.spaces.structure import BARE_KEY

_CHANGE_NO_VALUE = (vec_env.VecCheckNan, vec_env.VecMonitor, vec_env.VecTransposeImage, vec_env.VecVideoRecorder)


def find_normalizer(env: VecEnv) -> VecNormalize | None:
    """The normaliser that has the last word on observations and rewards, if there is one."""
    while isinstance(env, _CHANGE_NO_VALUE):
        env = env.venv
    normalizer = vec_env.unwrap_vec_normalize(env)
    if normalizer is None or not (normalizer.norm_obs or normalizer.norm_reward):
        return None
    if normalizer is not env:
        warnings.warn(
            f"{type(env).__name__} stands outside VecNormalize, so the replay will hold values from statistics that "
            "have moved on. Put VecNormalize outermost, or leave it out: Dreamer does not need it.",
            stacklevel=4,
        )
        return None
    return normalizer


def normalized_keys(normalizer: VecNormalize | None) -> list[str]:
    if normalizer is None or not normalizer.norm_obs:
        return []
    return list(normalizer.obs_rms) if isinstance(normalizer.obs_rms, dict) else [BARE_KEY]


def warn_of_other_keys(env: VecEnv, trained_with: list[str]) -> None:
    if (keys := normalized_keys(vec_env.unwrap_vec_normalize(env))) != trained_with:
        warnings.warn(
            f"The model was trained with VecNormalize on {trained_with or 'no key'}, and this environment has it on "
            f"{keys or 'no key'}.",
            stacklevel=4,
        )


def normalize(windows: Windows, normalizer: VecNormalize) -> Windows:
    """Replayed values as the normaliser would give them now."""
    observation: Any = windows.observation
    if normalizer.norm_obs and isinstance(normalizer.obs_rms, dict):
        observation = normalizer.normalize_obs(observation)
    elif normalizer.norm_obs:
        observation = observation | {BARE_KEY: normalizer.normalize_obs(observation[BARE_KEY])}
    return windows._replace(observation=observation, reward=normalizer.normalize_reward(windows.reward))
