"""The names that the guides tell users to type. One that goes needs an upgrade step in the changelog."""

import re
from pathlib import Path

import pytest

import sb3_dreamer
from sb3_dreamer import cli
from tests.support import tiny

API = (Path(__file__).parents[1] / "docs" / "api.md").read_text("utf-8")
SHOWN = {
    sb3_dreamer: """Dreamer MlpPolicy CnnPolicy MultiInputPolicy make_env ResumeCallback ReportCallback HeatMapCallback
        Explorer Representation Sampler SequenceReplayBuffer Imagined Observed Prediction Sizes Batch
        evaluate_policy MaskableEvalCallback push_to_hub""",
    sb3_dreamer.Dreamer: """learn train predict save load save_replay_buffer load_replay_buffer set_env dump_logs
        learn_offline load_episodes save_episodes export dream_env imagine intrinsic_reward value adapt train_on freeze
        with_action thaw attach attached sizes""",
    sb3_dreamer.Runtime: "normal uniform run",
}
KEYS = {
    "policy_kwargs": "units observations standardize image_shrink task_size action_masks features_extractor_class",
    "model_kwargs": "deter hidden image_scale vector_scale reward_scale terminal_weight",
    "actor_critic_kwargs": "gradient target_entropy target_choice_entropy offline_scale",
    "schedule_kwargs": "real_time_hz",
}
CHOICES = {
    "preset": "fast v3 v2 v1 minatar genrl empowerment",
    "size": "1M 12M 25M 50M 100M 200M 400M",
    "exploration": """greedy random disag disag_info disag_noise empow_step empow_open empow_state empow_action
        empow_step_action empow_vim""",
    "representation": "reconstruction separation inverse redundancy none",
}


def test_the_classes_methods_and_keys_are_there():
    settings = tiny().settings
    owners = [*SHOWN.items(), *((getattr(settings, group), keys) for group, keys in KEYS.items())]
    assert [name for owner, names in owners for name in names.split() if not hasattr(owner, name)] == []


def test_the_api_page_has_what_the_package_exports():
    assert [name for name in sb3_dreamer.__all__ if not re.search(rf"[.`]{name}\b", API)] == []


@pytest.mark.parametrize("argument", CHOICES)
def test_the_named_choices_are_taken(argument):
    for name in CHOICES[argument].split():
        model = sb3_dreamer.Dreamer("MlpPolicy", None, _init_setup_model=False, **{argument: name})
        assert getattr(model.settings, argument) == name


@pytest.mark.parametrize("command", ["train", "enjoy", "plot", "report", "export", "push", "bench", "zoo"])
def test_the_commands_are_there(command):
    assert re.search(rf"^ +{command}\b", cli.parser().format_help(), re.MULTILINE)
