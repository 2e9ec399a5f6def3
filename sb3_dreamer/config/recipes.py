"""The published Dreamers before V3 and beside it, as presets. `presets` says how one is laid out."""

from typing import Any

from sb3_dreamer.config.validation import merged

Layers = dict[str, dict[str, Any]]


_BEFORE_V3 = {
    "batch_size": 50,
    "batch_length": 50,
    "gamma": 0.99,
    "policy_kwargs": {
        "units": 400,
        "norm": "none",
        "activation": "elu",
        "initializer": "glorot",
        "symlog": False,
        "encoder_layers": 4,
        "decoder_layers": 4,
        "decoder_output": "normal",
        "image_network": "strided",
        "actor_layers": 4,
        "optimizer_kwargs": {"method": "adam", "warmup": 0, "clip": 0, "max_norm": 100, "eps": 1e-5},
    },
    "model_kwargs": {
        "deter": 200,
        "hidden": 200,
        "classes": 32,
        "unimix": 0,
        "prior_layers": 1,
        "reward_output": "normal",
    },
    "actor_critic_kwargs": {
        "closed_loop": False,
        "scale_returns": False,
        "critic_output": "normal",
        "replay_scale": 0,
        "slow_scale": 0,
        "slow_rate": 1,
        "slow_every": 100,
    },
    "schedule_kwargs": {"random_start": True, "newest_first": False, "stored_states": False},
}

_V1 = merged(
    _BEFORE_V3,
    {
        "learning_rate": 6e-4,
        "learning_starts": 2500,
        "train_ratio": 500,
        "action_noise": {"kind": "epsilon", "amount": 0.3},
        "policy_kwargs": {
            "image_depth": 32,
            "image_activation": "relu",
            "action_distribution": "tanh_normal",
            "min_std": 1e-4,
            "optimizer_kwargs": {"eps": 1e-7},
        },
        "model_kwargs": {
            "cell": "gru",
            "latent": "normal",
            "variables": 30,
            "reward_layers": 2,
            "continue_layers": 3,
            "continue_scale": 10,
            "posterior_scale": 1,
            "free_nats": 3,
            "free_nats_on_mean": True,
        },
        "actor_critic_kwargs": {
            "gradient": "dynamics",
            "entropy_scale": 0,
            "targets": "v1",
            "actor_rate": 8 / 60,
            "critic_rate": 8 / 60,
        },
        "schedule_kwargs": {"initial_updates": 100, "burst": 100},
    },
)
_V1_CONTROL = {"action_noise": {"kind": "normal"}, "model_kwargs": {"continue_head": False}}
V1: Layers = {"": _V1, "continuous": _V1_CONTROL}

EMPOWERMENT: Layers = {
    "": merged(
        _V1,
        {
            "learning_starts": 5000,
            "model_kwargs": {"variables": 50, "reward_scale": 2, "prior_scale": 0.8, "posterior_scale": 0.2},
        },
    ),
    "continuous": _V1_CONTROL,
}

_V2 = merged(
    _BEFORE_V3,
    {
        "learning_rate": 1e-4,
        "buffer_size": 2_000_000,
        "learning_starts": 10_000,
        "batch_size": 16,
        "train_ratio": 160,
        "policy_kwargs": {
            "image_depth": 48,
            "critic_layers": 4,
            "action_distribution": "truncated_normal",
            "max_std": 2.1,
            "optimizer_kwargs": {"weight_decay": 1e-6},
        },
        "model_kwargs": {
            "cell": "normed_gru",
            "deter": 1024,
            "hidden": 1024,
            "latent_std": "sigmoid2",
            "reward_layers": 4,
            "reward_clip": "tanh",
            "continue_layers": 4,
            "prior_scale": 0.8,
            "posterior_scale": 0.2,
            "free_nats": 0,
            "free_nats_on_mean": True,
        },
        "actor_critic_kwargs": {
            "gradient": "auto",
            "entropy_scale": 2e-3,
            "targets": "v2",
            "slow_targets": True,
            "actor_rate": 0.8,
            "critic_rate": 2,
        },
        "schedule_kwargs": {"initial_updates": 1, "align_ends": "all"},
    },
)
V2: Layers = {
    "": _V2,
    "continuous": {
        "learning_rate": 3e-4,
        "learning_starts": 1000,
        "model_kwargs": {"deter": 200, "hidden": 200, "reward_clip": None, "continue_head": False, "free_nats": 1},
        "actor_critic_kwargs": {"entropy_scale": 1e-4, "actor_rate": 8 / 30, "critic_rate": 8 / 30},
        "schedule_kwargs": {"initial_updates": 100, "align_ends": None},
    },
}

_GENRL_BEHAVIOR = {"max_norm": 100, "eps": 1e-5}
GENRL: Layers = {
    "": merged(
        _V2,
        {
            "learning_starts": 2000,
            "batch_size": 48,
            "batch_length": 48,
            "train_ratio": 230.4,
            "horizon": 16,
            "policy_kwargs": {
                "units": 1024,
                "norm": "layer",
                "activation": "silu",
                "initializer": "glorot_small",
                "decoder_input": "stoch",
                "action_distribution": "bounded_normal",
                "max_std": 1,
                "optimizer_kwargs": {"max_norm": 1000, "eps": 1e-8},
            },
            "model_kwargs": {
                "unimix": 0.01,
                "latent_std": "softplus",
                "posterior_reads_state": False,
                "reward_output": "symlog_two_hot",
                "reward_clip": None,
                "image_scale": 2,
                "prior_scale": 0.6 * 0.85,
                "posterior_scale": 0.6 * 0.15,
                "free_nats": 1,
                "free_nats_on_mean": False,
            },
            "actor_critic_kwargs": {
                "gradient": "dynamics",
                "entropy_scale": 3e-4,
                "scale_returns": True,
                "critic_output": "symlog_two_hot",
                "actor_rate": 0.3,
                "critic_rate": 0.3,
                "actor_optimizer_kwargs": _GENRL_BEHAVIOR,
                "critic_optimizer_kwargs": _GENRL_BEHAVIOR,
            },
            "schedule_kwargs": {"initial_updates": 0, "align_ends": None},
        },
    ),
    "continuous": {"model_kwargs": {"continue_head": False}},
}

MINATAR: Layers = {
    "": merged(
        _BEFORE_V3,
        {
            "learning_rate": 2e-4,
            "buffer_size": 1_000_000,
            "learning_starts": 5000,
            "train_ratio": 250,
            "horizon": 10,
            "policy_kwargs": {
                "units": 200,
                "initializer": "normal",
                "encoder_layers": 0,
                "decoder_layers": 3,
                "decoder_output": "learned_normal",
                "bernoulli": True,
                "image_network": "grid",
                "image_depth": 16,
                "encoder_kernels": (3, 3, 3),
                "decoder_kernels": (3, 3, 3),
                "actor_layers": 3,
                "optimizer_kwargs": {"weight_decay": 1e-6},
            },
            "model_kwargs": {
                "cell": "gru",
                "cell_layers": 0,
                "latent_min_std": 1e-6,
                "prior_layers": 3,
                "posterior_layers": 3,
                "reward_layers": 3,
                "continue_layers": 3,
                "learn_discount": False,
                "decode_terminals": False,
                "prior_scale": 0.08,
                "posterior_scale": 0.02,
                "free_nats": 0,
                "posterior_entropy_scale": 0.01,
            },
            "actor_critic_kwargs": {
                "entropy_scale": 2e-3,
                "slow_targets": True,
                "slow_every": 10,
                "actor_rate": 0.2,
                "critic_rate": 0.5,
            },
            "schedule_kwargs": {"align_ends": "terminal"},
        },
    )
}
