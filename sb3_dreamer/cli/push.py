"""Upload a model to the Hugging Face Hub, with its return, a video and a model card."""

import argparse

from sb3_dreamer.cli.arguments import add_device, add_env, add_model, count, load_with_config
from sb3_dreamer.experiments.sharing import push_to_hub


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model(parser)
    parser.add_argument("repo_id", metavar="USER/REPOSITORY", help="it is created if it does not exist")
    add_env(parser)
    parser.add_argument("--episodes", type=count, default=10, metavar="N", help="of the evaluation (default: 10)")
    parser.add_argument("--private", action="store_true", help="make a new repository private")
    parser.add_argument("--start-states", action="store_true", help="also publish the newest replayed steps")
    parser.add_argument(
        "--all-env-options", action="store_true", help="also publish the environment's options that hold text"
    )
    add_device(parser)


def run(arguments: argparse.Namespace) -> None:
    model, config = load_with_config(arguments)
    address = push_to_hub(
        model,
        arguments.repo_id,
        config.env_id,
        n_eval_episodes=arguments.episodes,
        private=arguments.private,
        start_states=arguments.start_states,
        config=config.values,
        all_env_options=arguments.all_env_options,
    )
    print(f"The model is at {address}.")
