"""`make_env`."""

import functools
import operator
import os
import secrets
import sys
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, Literal, overload

import gymnasium as gym
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecEnv

from sb3_dreamer.config.validation import PositiveInt, checked
from sb3_dreamer.envs import dm_control, minigrid
from sb3_dreamer.envs.contract import Conforming
from sb3_dreamer.envs.distractors import background_for
from sb3_dreamer.envs.process import Offscreen
from sb3_dreamer.envs.registry import adopt_specs, register_suite, specs_for_workers
from sb3_dreamer.envs.suites import maker_for
from sb3_dreamer.envs.wrappers import MasksFromKey, Pixels, Size, repeated
from sb3_dreamer.spaces.readings import guess
from sb3_dreamer.spaces.structure import adapt, leaves

Quality = Literal["fast", "full"]
Wrappers = Sequence[Callable[[gym.Env], gym.Env]]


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
    wrappers: Wrappers = (),
    mask_key: str | None = None,
    monitor_kwargs: Mapping[str, Any] | None = None,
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
        environment, 4 for Atari, DeepMind Lab and ViZDoom, and otherwise 1.
    :param time_limit: The steps after which an episode is truncated, if it has not ended. A repeated action is one.
    :param wrappers: Functions that wrap each copy, in this order, after all preprocessing but the flattening.
    :param mask_key: The key in the info, or in the observation, that holds the action masks.
    :param monitor_kwargs: For the `Monitor` of each of the `n_envs` copies.
    :param subprocess: Whether each of the `n_envs` copies runs in a process of its own. Workers know the ids that you
        have registered, also in a notebook.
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
    time_limit = checked(time_limit, PositiveInt | None, "time_limit")
    action_repeat = checked(action_repeat, PositiveInt | None, "action_repeat")
    outer = list(checked(wrappers, Sequence[Callable], "wrappers"))
    if time_limit is not None:
        outer.insert(0, functools.partial(gym.wrappers.TimeLimit, max_episode_steps=time_limit))
    if mask_key is not None:
        outer.append(functools.partial(MasksFromKey, key=checked(mask_key, str, "mask_key")))
    make = functools.partial(_make_one, env, pixels, view, bool(state), action_repeat, outer, env_kwargs)
    if n_envs is None:
        _refuse({"subprocess": subprocess or None, "monitor_kwargs": monitor_kwargs}, "n_envs is not given")
        single = make()
        if seed is not None:
            single.reset(seed=seed)
            single.action_space.seed(seed)
        return single
    if checked(n_envs, PositiveInt, "n_envs") > 1 and not (isinstance(env, str) or _is_factory(env)):
        raise ValueError(f"n_envs={n_envs} needs an id or a function that makes the environment, not one instance.")
    kind = SubprocVecEnv if checked(subprocess, bool, "subprocess") else DummyVecEnv
    # Without a seed, SB3 would draw one from NumPy's global generator.
    seed = secrets.randbits(31) if seed is None else seed
    specs = specs_for_workers(env) if subprocess else {}

    def make_copy() -> gym.Env:
        if subprocess:
            adopt_specs(specs)
        return Conforming(make())

    return make_vec_env(make_copy, int(n_envs), seed, vec_env_cls=kind, monitor_kwargs=dict(monitor_kwargs or {}))


def _is_factory(source: Any) -> bool:
    # An environment that is also a torch module can be called too.
    return callable(source) and not isinstance(source, gym.Env)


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
    outer: Wrappers,
    env_kwargs: dict[str, Any],
) -> gym.Env:
    if (make := maker_for(source)) is not None:
        return _with_outer_wrappers(make(source, _size(view["image_size"]), repeat, **env_kwargs), outer)
    source = source() if _is_factory(source) else source
    given = _base_env(source, env_kwargs)
    if dm_control.is_raw(source) or (isinstance(source, str) and source.startswith(dm_control.PREFIX)):
        dm_control.prepare_for_videos(given)
        repeat = repeat or dm_control.ACTION_REPEAT
    conforming = Conforming(given)
    # Actions repeat inside the rendering, so that skipped frames are not drawn.
    env = repeated(conforming, repeat or 1)
    env = _with_outer_wrappers(_with_pixels(env, state, **view) if pixels else env, outer)
    # An instance that needs no preprocessing is returned as it is.
    return given if given is source and env is conforming else env


def _with_outer_wrappers(env: gym.Env, outer: Wrappers) -> gym.Env:
    for wrap in outer:
        env = wrap(env)
    return adapt(env)


def _base_env(source: Any, env_kwargs: dict[str, Any]) -> gym.Env:
    if isinstance(source, str):
        return _from_id(source, env_kwargs)
    _refuse(env_kwargs, "the environment is made already")
    if isinstance(source, gym.Env):
        return source
    if dm_control.is_raw(source):
        return dm_control.wrap(source)
    if "gym" in sys.modules and isinstance(source, sys.modules["gym"].Env):
        # SB3 converts an environment of the old Gym as it vectorises it.
        return DummyVecEnv([lambda: source]).envs[0]
    raise TypeError(f"Expected an id, a gymnasium.Env or a dm_control environment, but got {source!r}.")


def _from_id(env_id: str, env_kwargs: dict[str, Any]) -> gym.Env:
    register_suite(env_id)
    if "render_mode" not in env_kwargs:
        # As in SB3, frames are on offer if the environment has them. Nobody asked, so it may refuse in any way.
        with suppress(Exception), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*render_mode='rgb_array' that is not in the possible")
            return Offscreen(gym.make(env_id, render_mode="rgb_array", **env_kwargs))
    env = gym.make(env_id, **env_kwargs)
    return Offscreen(env) if env.render_mode == "rgb_array" else env


def _size(image_size: Any) -> Size | None:
    if image_size is None:
        return None
    sides = image_size if isinstance(image_size, tuple | list) else [image_size] * 2
    if len(sides) != 2:
        raise ValueError(f"image_size must be one side, or a height and a width, but is {image_size!r}.")
    return checked(sides[0], PositiveInt, "image_size"), checked(sides[1], PositiveInt, "image_size")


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
        return Pixels(env, functools.partial(minigrid.agent_view, side=max(size)), size, state, keep=minigrid.UNSEEN)
    if env.render_mode != "rgb_array":
        raise ValueError(f"pixels=True needs an environment with render_mode='rgb_array', not {env.render_mode!r}.")
    render: Callable[[Any], Any] = operator.methodcaller("render")
    return Pixels(Offscreen(env), render, size, state)
