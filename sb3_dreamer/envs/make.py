"""`make_env`."""

import functools
import operator
import os
from collections.abc import Callable
from typing import Any, Literal, overload

import gymnasium as gym
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from sb3_dreamer.envs import dm_control, minigrid
from sb3_dreamer.envs.distractors import background_for
from sb3_dreamer.envs.suites import maker_for
from sb3_dreamer.envs.wrappers import Pixels, Size, Unshared, repeated
from sb3_dreamer.settings.validation import Count, checked
from sb3_dreamer.spaces.readings import guess
from sb3_dreamer.spaces.structure import adapt, leaves

Quality = Literal["fast", "full"]


@overload
def make_env(env: Any, pixels: bool = False, n_envs: None = None, **options: Any) -> gym.Env: ...
@overload
def make_env(env: Any, pixels: bool = False, *, n_envs: int, **options: Any) -> VecEnv: ...
@overload
def make_env(env: Any, pixels: bool, n_envs: int, **options: Any) -> VecEnv: ...
def make_env(
    env: Any,
    pixels: bool = False,
    n_envs: int | None = None,
    *,
    state: bool | None = None,
    image_size: int | Size | None = None,
    camera: int | str | None = None,
    render_quality: Quality | None = None,
    distractors: str | os.PathLike | None = None,
    action_repeat: int | None = None,
    time_limit: int | None = None,
    subprocess: bool = False,
    seed: int | None = None,
    **env_kwargs: Any,
) -> gym.Env | VecEnv:
    """Makes an environment with its suite's usual preprocessing, and with observations that SB3's helpers take.

    Text becomes tokens, and nested observations become one flat Dict with keys such as "arm/angle".

    :param env: An id, a `gymnasium.Env`, a raw dm_control environment, or a function that returns one of these.
    :param pixels: Whether to observe rendered frames. An environment that gives images already keeps them.
    :param n_envs: If given, the result is a `VecEnv` of that many monitored copies.
    :param state: Whether to keep the usual observation beside the frames, which then have the key "pixels".
    :param image_size: The frames' side, or their height and width. The default is 64.
    :param camera: dm-control's camera, by number or name.
    :param render_quality: For dm-control. The default, "fast", leaves out shadows, reflections and antialiasing.
    :param distractors: A moving background for dm-control: "generated", or a folder of images to play in order.
    :param action_repeat: How often each action is taken. The default is 2 for a dm-control id or a raw dm_control
        environment, 4 for Atari and DeepMind Lab, and otherwise 1.
    :param time_limit: The steps after which an episode is truncated, if it has not ended. A repeated action is one.
    :param subprocess: Whether each of the `n_envs` copies runs in a process of its own.
    :param seed: The seed of the first episode. Copy i of a `VecEnv` gets `seed + i`.
    :param env_kwargs: With an id: the suite's own options, or what to pass to `gymnasium.make`.
    :return: A `gymnasium.Env`, or a `VecEnv` if `n_envs` is given.
    """
    checked(pixels, bool, "pixels")
    view = {"image_size": image_size, "camera": camera, "render_quality": render_quality, "distractors": distractors}
    if maker_for(env) is not None:
        _refuse(view | {"image_size": None, "state": state}, "it has images already")
    elif not pixels:
        _refuse(view | {"state": False if state is False else None}, "pixels is False")
    time_limit = checked(time_limit, Count | None, "time_limit")
    action_repeat = checked(action_repeat, Count | None, "action_repeat")
    make = functools.partial(_make_one, env, pixels, view, bool(state), action_repeat, time_limit, env_kwargs)
    if n_envs is None:
        _refuse({"subprocess": subprocess or None}, "n_envs is not given")
        single = make()
        if seed is not None:
            single.reset(seed=seed)
            single.action_space.seed(seed)
        return single
    if checked(n_envs, Count, "n_envs") > 1 and not (isinstance(env, str) or callable(env)):
        raise ValueError(f"n_envs={n_envs} needs an id or a function that makes the environment, not one instance.")
    kind = SubprocVecEnv if checked(subprocess, bool, "subprocess") else DummyVecEnv
    return make_vec_env(lambda: Unshared(make()), int(n_envs), seed, vec_env_cls=kind)


def _refuse(options: dict[str, Any], reason: str) -> None:
    for name, value in options.items():
        if value is not None:
            raise ValueError(f"{name}={value!r} would be ignored, because {reason}.")


def _make_one(
    source: Any,
    pixels: bool,
    view: dict[str, Any],
    state: bool,
    repeat: int | None,
    time_limit: int | None,
    env_kwargs: dict[str, Any],
) -> gym.Env:
    if (make := maker_for(source)) is not None:
        env = make(source, _size(view["image_size"]), repeat, **env_kwargs)
    else:
        # Actions repeat inside the rendering, so that skipped frames are not drawn.
        env = _plain(source, repeat, env_kwargs)
        env = _with_pixels(env, state, **view) if pixels else env
    return adapt(env if time_limit is None else gym.wrappers.TimeLimit(env, time_limit))


def _plain(source: Any, repeat: int | None, env_kwargs: dict[str, Any]) -> gym.Env:
    if callable(source):
        source = source()
    is_control = dm_control.is_raw(source) or (isinstance(source, str) and source.startswith("dm_control/"))
    if isinstance(source, str):
        env = _from_id(source, env_kwargs)
    else:
        _refuse(env_kwargs, "the environment is made already")
        env = dm_control.wrap(source) if is_control else source
    if not isinstance(env, gym.Env):
        raise TypeError(f"Expected an id, a gymnasium.Env or a dm_control environment, but got {env!r}.")
    if is_control:
        dm_control.prepare_for_videos(env)
    return repeated(env, repeat or (dm_control.ACTION_REPEAT if is_control else 1))


def _from_id(env_id: str, env_kwargs: dict[str, Any]) -> gym.Env:
    if env_id.startswith("dm_control/"):
        dm_control.register()
    elif env_id.startswith(minigrid.PREFIXES):
        minigrid.register()
    # As in SB3: frames are on offer, for videos, if the environment has them.
    if "render_mode" not in env_kwargs:
        try:
            return gym.make(env_id, render_mode="rgb_array", **env_kwargs)
        except TypeError as error:
            if "render_mode" not in str(error):
                raise
    return gym.make(env_id, **env_kwargs)


def _size(image_size: Any) -> Size | None:
    if image_size is None:
        return None
    sides = image_size if isinstance(image_size, tuple | list) else [image_size] * 2
    if len(sides) != 2:
        raise ValueError(f"image_size must be one side, or a height and a width, but is {image_size!r}.")
    return checked(sides[0], Count, "image_size"), checked(sides[1], Count, "image_size")


def _with_pixels(
    env: gym.Env, state: bool, image_size: Any, camera: Any, render_quality: Any, distractors: Any
) -> gym.Env:
    size = _size(image_size) or (64, 64)
    control_only = {"camera": camera, "render_quality": render_quality, "distractors": distractors}
    flat = leaves(env.observation_space, "observation")
    if any(guess(leaf, minigrid.is_minigrid(env)) == "image" for leaf in flat.values()):
        _refuse({"image_size": image_size} | control_only, "it has images already")
        return env
    if dm_control.is_wrapped(env):
        quality = checked(render_quality or "fast", Quality, "render_quality")
        if distractors is not None:
            env = dm_control.Background(env, background_for(distractors, size))
        return Pixels(env, dm_control.camera_view(env, size, camera, quality), size, state)
    _refuse(control_only, "the environment is not from dm-control")
    if minigrid.is_minigrid(env):
        return Pixels(env, minigrid.agent_view(size), size, state, keep=minigrid.UNSEEN)
    if env.render_mode != "rgb_array":
        raise ValueError(f"pixels=True needs an environment with render_mode='rgb_array', not {env.render_mode!r}.")
    render: Callable[[Any], Any] = operator.methodcaller("render")
    return Pixels(env, render, size, state)
