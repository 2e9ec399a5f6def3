"""Each setting changes what is learned."""

import dataclasses
import functools
import json
from typing import Literal, get_args, get_origin, get_type_hints

import numpy as np
import pytest
import torch
from gymnasium import spaces

from sb3_dreamer.arguments import to_plain
from sb3_dreamer.config import ActorCriticSettings, ModelSettings, OptimizerSettings, PolicySettings
from tests.support import Samples, tiny

GROUPS = {
    PolicySettings: ["policy_kwargs"],
    OptimizerSettings: ["policy_kwargs", "optimizer_kwargs"],
    ModelSettings: ["model_kwargs"],
    ActorCriticSettings: ["actor_critic_kwargs"],
}
PATHS = {field.name: path for group, path in GROUPS.items() for field in dataclasses.fields(group)}
TYPES = {name: hint for group in GROUPS for name, hint in get_type_hints(group).items()}
# Values for which a small change would not do.
VALUES = {
    "eps": 1.0,
    "free_nats": 9.0,
    "gradient": "dynamics",
    "embed_size": 5,
    "image_activation": "elu",
    "image_shrink": 2,
    "encoder_kernels": (3, 3),
    "decoder_kernels": (4, 4),
    "reward_clip": "tanh",
    "gradient_heads": ("reward",),
    "max_norm": 1.0,
    "target_entropy": 1.0,
    "target_choice_entropy": 0.5,
    "actor_optimizer_kwargs": {"beta1": 0.5},
    "critic_optimizer_kwargs": {"beta1": 0.5},
    "explorer_optimizer_kwargs": {"beta1": 0.5},
}
# What a setting needs in order to have an effect.
NEEDS = {
    "continued_share": {"exploration": "random"},
    "explorer_rate": {"exploration": "disag"},
    "explorer_optimizer_kwargs": {"exploration": "disag"},
    "decay_biases": {"weight_decay": 0.1},
    "encoder_kernels": {"image_network": "strided"},
    "decoder_kernels": {"image_network": "strided"},
    "initial_std": {"action_distribution": "tanh_normal"},
    "action_bins": {"action_distribution": "discretized"},
    "cell_layers": {"cell": "gru"},
    "memory_steps": {"cell": "light"},
    "latent_std": {"latent": "normal"},
    "latent_min_std": {"latent": "normal"},
    "free_nats_on_mean": {"free_nats": 0.9},
    "dynamics_share": {"gradient": "mix"},
    "closed_loop": {"gradient": "dynamics"},
    "maximize": {"gradient": "dynamics"},
    "rollout_gradient_clip": {"gradient": "dynamics"},
    "mean_actions": {"gradient": "dynamics"},
    "targets": {"replay_scale": 0},
    "reward_momentum": {"replay_scale": 0},
}
# These have tests of their own, because they change no training or need other spaces.
ELSEWHERE = (
    "observations",
    "optimizer_kwargs",
    "frozen",
    "action_masks",
    "evaluate_mean",
    "image_shrink",
    "scale_returns",
    "average_updates",
    "overfit_decay",
    "kl_budget",
    "outlier_limit",
    "barrier_scale",
    "features_extractor_class",
    "features_extractor_kwargs",
    "normalize_images",
    "action_limit",
)

MIXED = spaces.Dict({"box": spaces.Box(-1, 1, (2,)), "choice": spaces.Discrete(3)})
SEEN = spaces.Dict(
    {**MIXED.spaces, "image": spaces.Box(0, 255, (16, 16), np.uint8), "grid": spaces.MultiBinary((3, 3, 2))}
)


def group_of(arguments, name):
    return functools.reduce(lambda group, key: group.setdefault(key, {}), PATHS.get(name, []), arguments)


def trained(**changes):
    return _trained(json.dumps(changes))


@functools.cache
def _trained(text):
    """`v3`, shrunk, with these changes."""
    arguments, changes = {}, json.loads(text)
    for name, value in (
        {"warmup": 2, "image_depth": 2, "bins": 15, "bin_limit": 5, "free_nats": 0, "blocks": 2, "classes": 4} | changes
    ).items():
        group_of(arguments, name)[name] = value
    env = Samples(SEEN, MIXED)
    return tiny(env, preset="v3", learning_rate=1e-2, compile=False, **arguments).learn(24)


def weights(model):
    return torch.cat([p.flatten() for p in model.policy.parameters() if p.requires_grad])


def others(name, value):
    if name in VALUES:
        return [VALUES[name]]
    if get_origin(TYPES[name]) is Literal:
        # The latent "observation" needs other spaces, and has tests of its own.
        return [option for option in get_args(TYPES[name]) if option not in (value, "observation")]
    return [not value if isinstance(value, bool) else value + 2 if isinstance(value, int) else value * 0.5 or 0.5]


@pytest.mark.filterwarnings("ignore:An episode has terminated")
@pytest.mark.parametrize("name", [name for name in PATHS if name not in ELSEWHERE])
def test_each_value_of_a_setting_trains_other_weights(name):
    needs = NEEDS.get(name, {})
    baseline = trained(**needs)
    values = others(name, group_of(to_plain(baseline.settings), name)[name])
    outcomes = [weights(baseline), *(weights(trained(**needs, **{name: value})) for value in values)]
    for i, outcome in enumerate(outcomes):
        assert outcome.isfinite().all()
        assert not any(torch.equal(outcome, earlier) for earlier in outcomes[:i]), values[i - 1]
