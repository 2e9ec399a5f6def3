"""`VecNormalize`, whose statistics drift: the replay stores original values, and samples are normalised afresh.

With `training=True`, it also learns from what it has not collected: a loaded replay, recorded episodes and relabelled
goals. A callback that changes `rewards` works in normalised units.
"""

import itertools
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from stable_baselines3.common import vec_env
from stable_baselines3.common.running_mean_std import RunningMeanStd
from stable_baselines3.common.vec_env import VecEnv, VecNormalize

from sb3_dreamer.io.export import Scales
from sb3_dreamer.replay import SequenceReplayBuffer, Windows
from sb3_dreamer.replay.hindsight import HindsightReplayBuffer
from sb3_dreamer.spaces.structure import BARE_KEY
from sb3_dreamer.utils.user_warnings import warn
from sb3_dreamer.world.goals import DESIRED

_TRANSPARENT_WRAPPERS = (vec_env.VecCheckNan, vec_env.VecMonitor, vec_env.VecTransposeImage, vec_env.VecVideoRecorder)
_OPTIONS = ("training", "norm_obs", "norm_reward", "clip_obs", "clip_reward", "gamma", "epsilon", "norm_obs_keys")


def find_normalizer(env: VecEnv) -> VecNormalize | None:
    """The normaliser, if there is one and no wrapper outside it changes observations or rewards."""
    while isinstance(env, _TRANSPARENT_WRAPPERS):
        env = env.venv
    normalizer = vec_env.unwrap_vec_normalize(env)
    if normalizer is None or not (normalizer.norm_obs or normalizer.norm_reward):
        return None
    if normalizer is not env:
        warn(
            f"{type(env).__name__} stands outside VecNormalize, so the replay will hold values from statistics that "
            "have moved on. Put VecNormalize outermost, or leave it out: Dreamer does not need it."
        )
        return None
    return normalizer


def normalized_keys(normalizer: VecNormalize | None) -> list[str]:
    return list(_statistics(normalizer))


def _statistics(normalizer: VecNormalize | None) -> dict[str, RunningMeanStd]:
    if normalizer is None or not normalizer.norm_obs:
        return {}
    return normalizer.obs_rms if isinstance(normalizer.obs_rms, dict) else {BARE_KEY: normalizer.obs_rms}


def normalizer_to_data(normalizer: VecNormalize | None) -> dict[str, Any] | None:
    if normalizer is None:
        return None
    return {
        "options": {name: getattr(normalizer, name) for name in _OPTIONS},
        "observations": {key: _moments(statistics) for key, statistics in _statistics(normalizer).items()},
        "returns": _moments(normalizer.ret_rms),
    }


def _moments(statistics: RunningMeanStd) -> list[Any]:
    return [np.array(statistics.mean), np.array(statistics.var), statistics.count]


def with_statistics(env: VecEnv, saved: Mapping[str, Any] | None, training: bool = True) -> VecEnv:
    """`env`, inside a new normaliser if it has none. One that has seen no step yet gets the `saved` statistics."""
    if saved is None:
        return env
    if (normalizer := vec_env.unwrap_vec_normalize(env)) is None:
        env = normalizer = VecNormalize(env, **{name: saved["options"][name] for name in _OPTIONS})
        normalizer.training &= training
    own, observations = _statistics(normalizer), saved["observations"]
    fits = {key: x.mean.shape for key, x in own.items()} == {key: x[0].shape for key, x in observations.items()}
    if fits and normalizer.ret_rms.count < 1:
        for key, statistics in own.items():
            statistics.mean, statistics.var, statistics.count = observations[key]
        normalizer.ret_rms.mean, normalizer.ret_rms.var, normalizer.ret_rms.count = saved["returns"]
    return env


def scales(normalizer: VecNormalize | None) -> Scales:
    if normalizer is None:
        return {}
    epsilon, bound = normalizer.epsilon, float(normalizer.clip_obs)
    return {key: (x.mean, np.sqrt(x.var + epsilon), bound) for key, x in _statistics(normalizer).items()}


def warn_of_other_keys(env: VecEnv, trained_with: list[str]) -> None:
    if (keys := normalized_keys(vec_env.unwrap_vec_normalize(env))) != trained_with:
        warn(
            f"The model was trained with VecNormalize on {trained_with or 'no key'}, and this environment has it on "
            f"{keys or 'no key'}."
        )


def normalize(windows: Windows, normalizer: VecNormalize | None) -> Windows:
    """Replayed values as the normaliser would give them now."""
    if normalizer is None:
        return windows
    observation: Any = windows.observation
    if normalizer.norm_obs and isinstance(normalizer.obs_rms, dict):
        observation = normalizer.normalize_obs(observation)
    elif normalizer.norm_obs:
        observation = observation | {BARE_KEY: normalizer.normalize_obs(observation[BARE_KEY])}
    return windows._replace(observation=observation, reward=normalizer.normalize_reward(windows.reward))


def fit_to_replay(normalizer: VecNormalize | None, buffer: SequenceReplayBuffer) -> None:
    """Updates the statistics from the replay if that holds more steps than they count, as after loading episodes."""
    if normalizer is None or not normalizer.training or normalizer.ret_rms.count >= buffer.size():
        return
    for rows in buffer.episode_rows():
        for key, statistics in _statistics(normalizer).items():
            for piece in np.array_split(rows, -(-len(rows) // 256)):
                statistics.update(buffer.read(f"observation/{key}", piece).astype(np.float64))
        rewards = buffer.read("reward", rows[1:]).tolist()
        returns = itertools.accumulate(rewards, lambda total, reward: total * normalizer.gamma + reward)
        normalizer.ret_rms.update(np.array(list(returns)))
    # A step whose first observation has left the replay is in no episode.
    normalizer.ret_rms.count = max(normalizer.ret_rms.count, buffer.size())


def fit_to_goals(normalizer: VecNormalize, buffer: SequenceReplayBuffer, windows: Windows) -> None:
    """Updates the statistics from relabelled goals. If the real ones hardly vary, all others would be clipped."""
    if isinstance(buffer, HindsightReplayBuffer) and normalizer.training and DESIRED in _statistics(normalizer):
        _statistics(normalizer)[DESIRED].update(windows.observation[DESIRED][-1].astype(np.float64))


def refuse_clipped_replay(normalizer: VecNormalize | None, buffer: SequenceReplayBuffer) -> None:
    """Raises if a normaliser with no statistics and `training=False` would clip most of the replay."""
    if normalizer is None or normalizer.training or normalizer.ret_rms.count >= 1:
        return
    if (windows := buffer.peek(64, 1, np.random.default_rng(0))) is not None:
        observation = normalize(windows, normalizer).observation
        for key in _statistics(normalizer):
            if (np.abs(observation[key]) >= normalizer.clip_obs).mean((0, 1)).max() > 0.5:
                raise ValueError(
                    f"VecNormalize has training=False and no statistics, and clips most of the replay's values of "
                    f"{key!r} to ±{normalizer.clip_obs:g}. Load its statistics, or set training=True."
                )


def normalizer_links(env: VecEnv | None) -> list[tuple[VecNormalize, VecEnv, np.ndarray]]:
    """What SB3 leaves out when it copies each normaliser in `env`. Environments in subprocesses cannot be copied."""
    links = []
    while isinstance(env, vec_env.VecEnvWrapper):
        if isinstance(env, VecNormalize) and env.venv is not None:
            links.append((env, env.venv, env.returns))
        env = env.venv
    return [] if isinstance(env, vec_env.SubprocVecEnv) else links


def restore_normalizer_links(links: Iterable[tuple[VecNormalize, VecEnv, np.ndarray]]) -> None:
    for normalizer, venv, returns in reversed(list(links)):
        if normalizer.venv is None:
            normalizer.set_venv(venv)
            normalizer.returns = returns


class _InfoTap:
    """Stands in for the `VecEnv` inside a normaliser, and keeps its infos before the normaliser changes them."""

    def __init__(self, venv: VecEnv) -> None:
        self.venv, self.infos = venv, list[dict[str, Any]]()

    def __getattr__(self, name: str) -> Any:
        return getattr(self.venv, name)

    def step_wait(self) -> Any:
        result = self.venv.step_wait()
        self.infos = [dict(info) for info in result[3]]
        return result


def step_with_original_infos(
    env: VecEnv, normalizer: VecNormalize | None, actions: np.ndarray
) -> tuple[Any, list[dict[str, Any]]]:
    """A step's result, and the infos from before `normalizer`, or none without one.

    A normaliser keeps no original of a terminal observation, and what it has clipped or rounded cannot be restored.
    """
    if normalizer is None:
        return env.step(actions), []
    tap: Any = _InfoTap(normalizer.venv)
    try:
        normalizer.venv = tap
        return env.step(actions), tap.infos
    finally:
        normalizer.venv = tap.venv
