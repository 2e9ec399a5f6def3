"""Watch a trained agent in a window, or film it."""

import argparse
from pathlib import Path

import gymnasium as gym

from sb3_dreamer.cli.arguments import add_device, add_env, add_model, count, load_with_config, whole_number
from sb3_dreamer.experiments.playing import filmable, play


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    add_env(parser)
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
    model, config = load_with_config(arguments)
    env = filmable(config.env_id, config.env_options(evaluation=True))
    model.fitted_env(env)
    if arguments.video:
        env.get_wrapper_attr("film_next_episode")(arguments.video)
    elif not arguments.no_render:
        if env.render_mode != "rgb_array":
            raise ValueError(f"{config.env_id} has no frames to show. Pass --no-render.")
        env.metadata = env.metadata | {"render_fps": env.metadata.get("render_fps") or 30}
        env = gym.wrappers.HumanRendering(env)
    with env:
        for i in range(arguments.episodes):
            episode = play(model, env, None if i else arguments.seed, not arguments.stochastic)
            print(f"Episode {i + 1}: return {episode.reward.sum():.4g} in {len(episode.reward)} steps")
