"""Whole episodes of a trained policy, and films of them."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, SupportsFloat

import gymnasium as gym
import imageio.v2 as imageio
import numpy as np
import torch
from PIL import Image

from sb3_dreamer.behavior.actor import action_noise, uniform_action
from sb3_dreamer.dreamer import Dreamer
from sb3_dreamer.envs import make_env
from sb3_dreamer.envs.contract import step_cost
from sb3_dreamer.envs.wrappers import evaluation_limit
from sb3_dreamer.io.files import replacing
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.spaces.episode import Episode
from sb3_dreamer.utils.user_warnings import warn

_MOST_FRAMES, _LONGEST_SIDE = 500, 240
# Every evaluation meets the same episodes, whose seeds no training environment is likely to have.
EVALUATION_SEED = 2**30


class Camera(gym.Wrapper):
    """Films the first frames of an episode as a GIF or an MP4, when asked to."""

    def __init__(self, env: gym.Env) -> None:
        super().__init__(env)
        self._next: Path | None = None
        self._path: Path | None = None
        self._frames: list[Image.Image] = []
        self._broken = False

    def film_next_episode(self, path: Path) -> None:
        self._next = None if self._broken else path

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict[str, Any]]:
        self._finish()
        result, self._path, self._next = self.env.reset(seed=seed, options=options), self._next, None
        self._shoot()
        return result

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        result = self.env.step(action)
        self._shoot()
        if result[2] or result[3] or len(self._frames) >= _MOST_FRAMES:
            self._finish()
        return result

    def _shoot(self) -> None:
        if self._path is None:
            return
        try:
            if self.render_mode != "rgb_array":
                raise ValueError("it has no render_mode 'rgb_array'")
            frame = Image.fromarray(np.asarray(self.env.render()))
        except Exception as error:
            # A long run must not end because rendering fails.
            warn(f"The environment cannot be filmed: {error}")
            self._path, self._broken = None, True
            return
        frame.thumbnail((_LONGEST_SIDE, _LONGEST_SIDE))
        self._frames.append(frame)

    def _finish(self) -> None:
        path, frames, self._path, self._frames = self._path, self._frames, None, []
        if path is None or not frames:
            return
        duration = max(20, round(1000 / (self.metadata.get("render_fps") or 25)))
        if path.suffix == ".mp4":
            # H.264 needs even sides.
            width, height = (side + side % 2 for side in frames[0].size)
            arrays: list[Any] = [np.asarray(frame.convert("RGB").crop((0, 0, width, height))) for frame in frames]
            imageio.mimwrite(path, arrays, fps=1000 / duration, macro_block_size=2)
        else:
            with replacing(path) as file:
                frames[0].save(file, "GIF", save_all=True, append_images=frames[1:], duration=duration, loop=0)


def filmable(env_id: str, options: Mapping[str, Any]) -> gym.Env:
    return Camera(make_env(env_id, **{key: x for key, x in options.items() if key != "subprocess"}))


def policy_name(model: Dreamer) -> str:
    """A config's `policy` under which an id gives the model's kind of observations."""
    return "CnnPolicy" if any(spec.kind == "image" for spec in model.sizes.observations.values()) else "MlpPolicy"


def play(
    model: Dreamer,
    env: gym.Env,
    seed: int | None,
    deterministic: bool = True,
    abandon: Callable[[], bool] = lambda: False,
    predict: Callable[..., tuple[Any, Any]] | None = None,
) -> Episode:
    """One episode of the task's actor, which obeys the environment's action masks if the model has learned them.

    `abandon` is asked after each step whether to leave the episode there. `predict` stands in for the model's.
    """
    policy, (observation, _) = model.policy, env.reset(seed=seed)
    masks = env.get_wrapper_attr("action_masks") if model.settings.policy_kwargs.action_masks else lambda: None
    seen, taken, rewards, state, done = [policy.observation_codec.encode(observation)[0]], [], [], None, False
    limit, allowed, costs = evaluation_limit(env), [], []
    while not done:
        if (legal := masks()) is not None:
            allowed.append(policy.action_codec.encode_masks(legal, 1)[0])
        if model.replay_normalizer is not None:
            observation = model.replay_normalizer.normalize_obs(observation)
        action, state = (predict or model.predict)(observation, state, state is None, deterministic, action_masks=legal)
        if isinstance(env.action_space, gym.spaces.Discrete):
            action = action[()]  # As a VecEnv gives it. An array cannot be the key of a dict, as in FrozenLake.
        observation, reward, terminated, truncated, info = env.step(action)
        if model.cost_limit is not None:
            costs.append(step_cost(info))
        seen.append(policy.observation_codec.encode(observation)[0])
        taken.append(state[1][0])
        rewards.append(reward)
        done = terminated or truncated or abandon()
        if not done and len(rewards) == limit:
            warn(
                f"An episode is cut after {limit:,} steps, as it might never end. To choose a limit, set "
                "eval_env_kwargs.time_limit."
            )
            break
    observations = {key: np.concatenate([step[key] for step in seen]) for key in seen[0]}
    action_masks = np.array(allowed) if allowed else None
    cost = np.array(costs, np.float32) if costs else None
    return Episode(observations, np.array(taken), np.array(rewards, np.float32), bool(terminated), action_masks, cost)


def baseline_returns(
    model: Dreamer, env: gym.Env, seeds: Sequence[int], abandon: Callable[[], bool] = lambda: False
) -> dict[str, list[float]]:
    """The returns of "random" legal actions, and of "idle" ones, whose continuous numbers stay in their range's middle.

    An untrained actor is nearly idle, which in many tasks earns more than random actions do. A model that acts in real
    time gets neither: they could saturate a robot's actuators.
    """
    if model.settings.schedule_kwargs.real_time_hz is not None:
        return {}
    codec, draws = model.policy.action_codec, Runtime(torch.device("cpu"))
    draws.generator.manual_seed(0)

    def predict(spread: float, *_: Any, action_masks: Any) -> tuple[Any, Any]:
        action = uniform_action(codec.spec, action_noise(codec.spec, draws, 1))
        action[:, : codec.spec.continuous] *= spread
        legal = None if action_masks is None else codec.encode_masks(action_masks, 1)
        decoded = codec.decode(encoded := model.policy.apply_action_masks(action, legal, draws))
        return decoded[0] if decoded.dtype == object else decoded[0, ...], (None, encoded)

    def total(seed: int, spread: float) -> float:
        return float(play(model, env, seed, abandon=abandon, predict=partial(predict, spread)).reward.sum(dtype=float))

    spreads = {"random": 1, "idle": 0} if codec.spec.continuous else {"random": 1}
    return {name: [total(seed, spread) for seed in seeds if not abandon()] for name, spread in spreads.items()}
