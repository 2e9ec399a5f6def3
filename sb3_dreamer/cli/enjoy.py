"""Watch a trained agent in a window, or film it."""

import argparse
from pathlib import Path
from typing import Any

import gymnasium as gym

from sb3_dreamer.cli.arguments import add_device, add_model, count, load_model, whole_number
from sb3_dreamer.experiments.config import Config
from sb3_dreamer.experiments.folder import RunFolder
from sb3_dreamer.experiments.playing import filmable, play
from sb3_dreamer.experiments.trust import check_env_id, check_env_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("--env", metavar="ID", help="default: the run's")
    parser.add_argument("--episodes", type=count, default=1, metavar="N", help="default: 1")
    shown = parser.add_mutually_exclusive_group()
    shown.add_argument("--video", type=Path, metavar="FILE", help="film the first episode as a GIF, with no window")
    shown.add_argument("--no-render", action="store_true", help="only print the returns")
    parser.add_argument("--stochastic", action="store_true", help="sample the actions")
    parser.add_argument("--seed", type=whole_number, help="the seed of the first episode")
    add_device(parser)


def run(arguments: argparse.Namespace) -> None:
    if arguments.video and arguments.video.suffix != ".gif":
        raise ValueError(f"--video writes a GIF, so its name must end in .gif, but is {arguments.video}.")
    model, source = load_model(arguments, arguments.device), arguments.source
    folder = RunFolder(source if source.is_dir() else source.parent)
    options: dict[str, Any] = {"pixels": any(spec.kind == "image" for spec in model.sizes.observations.values())}
    env_id = arguments.env
    if folder.record.exists():
        record = folder.read()
        env_id = env_id or record["env"]
        options = Config(env_id, record["given"], {}).env_options(evaluation=True)
        if not arguments.allow_pickle:
            check_env_options(options, folder.record)
            if not arguments.env:
                check_env_id(env_id, folder.record)
    if env_id is None:
        raise ValueError(f"{source} is not part of a run, so its environment is not known. Pass --env.")
    env = filmable(env_id, options)
    model.fitted_env(env)
    if arguments.video:
        env.get_wrapper_attr("film_next_episode")(arguments.video)
    elif not arguments.no_render:
        if env.render_mode != "rgb_array":
            raise ValueError(f"{env_id} has no frames to show. Pass --no-render.")
        env.metadata = env.metadata | {"render_fps": env.metadata.get("render_fps") or 30}
        env = gym.wrappers.HumanRendering(env)
    with env:
        for i in range(arguments.episodes):
            episode = play(model, env, None if i else arguments.seed, not arguments.stochastic)
            print(f"Episode {i + 1}: return {episode.reward.sum():.4g} in {len(episode.reward)} steps")
