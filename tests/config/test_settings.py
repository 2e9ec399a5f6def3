import copy
import dataclasses
import json
import pickle

import numpy as np
import pytest

from sb3_dreamer import Dreamer, Explorer
from sb3_dreamer.arguments import from_plain, resolve, to_plain
from tests.support import tiny


@pytest.mark.parametrize(
    ("size", "width", "deter", "classes"),
    [
        ("1M", 64, 512, 4),
        ("12M", 256, 2048, 16),
        ("25M", 384, 3072, 24),
        ("50M", 512, 4096, 32),
        ("100M", 768, 6144, 48),
        ("200M", 1024, 8192, 64),
        (None, 1024, 8192, 64),
        ("400M", 1536, 12288, 96),
    ],
)
def test_v3_has_the_published_sizes(size, width, deter, classes):
    settings = resolve({"preset": "v3", "size": size})
    policy, model = settings.policy_kwargs, settings.model_kwargs
    assert (policy.units, model.hidden, model.deter) == (width, width, deter)
    assert (model.classes, policy.image_depth, model.variables) == (classes, classes, 32)


def test_arguments_override_the_size_which_overrides_the_preset():
    settings = resolve({"size": "12M", "model_kwargs": {"classes": np.int64(5)}, "buffer_size": 1e4, "gamma": None})
    assert (settings.model_kwargs.classes, settings.model_kwargs.deter, settings.preset) == (5, 2048, "fast")
    assert (settings.buffer_size, type(settings.buffer_size), settings.gamma) == (10_000, int, resolve({}).gamma)


def test_numpy_scalars_become_plain_values():
    model = {"reverse_kl": np.True_, "free_nats": np.float32(0.5), "cell": np.str_("gru")}
    options = {"actor_optimizer_kwargs": {"beta1": np.float32(0.5)}}
    settings = resolve({"compile": np.False_, "model_kwargs": model, "actor_critic_kwargs": options})
    assert settings.compile is False
    assert from_plain(json.loads(json.dumps(to_plain(settings)))) == copy.deepcopy(settings)


def test_an_option_of_a_users_class_is_checked_only_if_it_is_a_number_a_flag_or_a_choice():
    class Own(Explorer):
        def __init__(self, sizes, widths: tuple[int, ...] = (), goal: np.ndarray = None, name: str = None):  # noqa: RUF013
            pass

    options = resolve({"exploration": Own, "exploration_kwargs": {"widths": [2.0], "goal": [1]}}).exploration_kwargs
    assert (options["widths"], options["goal"], options["name"]) == ((2,), [1], None)
    with pytest.raises(ValueError, match=r"\['widths'\]\[1\] must be a whole number"):
        resolve({"exploration": Own, "exploration_kwargs": {"widths": [2, 2.5]}})


def test_settings_are_frozen_and_survive_json_and_pickle():
    model = tiny(exploration="disag")
    settings = model.settings
    assert from_plain(json.loads(json.dumps(to_plain(settings)))) == pickle.loads(pickle.dumps(settings)) == settings
    with pytest.raises(dataclasses.FrozenInstanceError):
        settings.model_kwargs.deter = 1
    with pytest.raises(TypeError, match="frozen"):
        settings.exploration_kwargs["members"] = 1
    with pytest.raises(AttributeError):
        model.buffer_size = 50


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"policy": "MLPPolicy"}, "Did you mean 'MlpPolicy'"),
        ({"preset": "V3"}, "Did you mean 'v3'"),
        ({"size": "10M"}, "Unknown size '10M'"),
        ({"exploration": "disagree"}, "Did you mean 'disag'"),
        ({"exploration": int}, "subclass of Explorer"),
        ({"train_ration": 5}, "Did you mean 'train_ratio'"),
        ({"model_kwargs": {"free_nat": 1}}, "Unknown key 'free_nat' in model_kwargs. Did you mean 'free_nats'"),
        ({"policy_kwargs": {"optimizer_kwargs": {"beta": 1}}}, r"in policy_kwargs\['optimizer_kwargs'\]"),
        ({"policy_kwargs": {"net_arch": [64]}}, "Set size="),
        ({"policy_kwargs": {"observations": {"observations": "vector"}}}, "Did you mean 'observation'"),
        ({"policy_kwargs": {"observations": {"observation": "image"}}}, "cannot be read as an image"),
        ({"exploration": "disag", "exploration_kwargs": {"member": 3}}, "Did you mean 'members'"),
        ({"exploration": "disag", "exploration_kwargs": {"members": 1}}, "at least 2"),
        ({"exploration": "disag", "exploration_kwargs": {"intrinsic_weight": 0}}, "both 0"),
        ({"replay_buffer_kwargs": {"online": False}}, "'online' in replay_buffer_kwargs.*compress, folder"),
        ({"gamma": 1.5}, "gamma must be at most 1, but is 1.5"),
        ({"batch_size": 2.5}, "whole number"),
        ({"batch_size": True}, "must be a number"),
        ({"learning_rate": "1e-4"}, "must be a number"),
        ({"learning_rate": float("nan")}, "finite"),
        ({"gamma": float("nan")}, "gamma must be"),
        ({"horizon": float("inf")}, "horizon must be a finite number"),
        ({"train_freq": (0, "step")}, "train_freq must be at least 1"),
        ({"model_kwargs": {"frozen": "world"}}, "must be a list"),
        ({"model_kwargs": {"frozen": ["word"]}}, "Did you mean 'world'"),
        ({"model_kwargs": {3: 1}}, "Unknown key 3 in model_kwargs"),
        ({"model_kwargs": {"reverse_kl": "perhaps"}}, "must be True or False"),
        ({"actor_critic_kwargs": {"actor_optimizer_kwargs": {"epps": 1}}}, "actor_optimizer_kwargs.*mean 'eps'"),
        ({"compile": "yes"}, "compile cannot be 'yes'"),
        ({"model_kwargs": 3}, "must be a dict"),
        ({"model_kwargs": {"cell": "block", "deter": 100}}, "multiple of"),
        ({"model_kwargs": {"bins": 10}}, "odd"),
        ({"exploration_kwargs": {"shared_behavior": True}}, "shared_behavior.* would be ignored"),
        ({"exploration": "random", "exploration_kwargs": {"task_weight": 1}}, "would be ignored"),
        ({"explore_until": 5}, "explore_until would be ignored"),
        ({"representation_kwargs": {"scale": 1}}, "takes none"),
        ({"action_noise": {"amount": 0.1}}, "would be ignored, because no action is continuous"),
        ({"actor_critic_kwargs": {"mean_actions": True}}, "REINFORCE learns from samples"),
        ({"env": "Pendulum-v1", "policy_kwargs": {"action_masks": True}}, "needs discrete actions"),
        ({"schedule_kwargs": {"long_length": 129}}, "at most half of a batch's 256 steps"),
    ],
)
def test_a_bad_argument_is_named(arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        Dreamer(**{"policy": "MlpPolicy", "env": "CartPole-v1"} | arguments)
