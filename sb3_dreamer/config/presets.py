"""Presets and sizes: each is the settings in which it differs from the schema's defaults.

A preset is a base, named "", and the layers that apply on top of it:

- "continuous" if all actions are, and else "discrete";
- those named after the representation and the explorer, and "explorer" for any that has a bonus. They set only that
  component's own options, so that an argument changes only itself.
"""

from typing import Any

from sb3_dreamer.config import recipes
from sb3_dreamer.config.validation import merged


def _explorer(rate: float, **options: Any) -> dict[str, Any]:
    """At the world model's learning rate, an explorer overfits to noise and rewards it as novelty or empowerment."""
    optimizer = {"explorer_rate": rate, "explorer_optimizer_kwargs": {"precondition_every": 0}}
    return {"exploration_kwargs": options, "actor_critic_kwargs": optimizer}


_FAST: recipes.Layers = {
    "": {
        "learning_rate": 3e-3,
        "buffer_size": 500_000,
        "learning_starts": 256,
        "batch_size": 32,
        "batch_length": 8,
        "train_ratio": 64,
        "horizon": 12,
        "gamma": "auto",
        "policy_kwargs": {
            "units": 128,
            "norm": "none",
            "standardize": True,
            "standardize_symbols": True,
            "encoder_layers": 2,
            "decoder_layers": 2,
            "image_network": "patch",
            "image_depth": 16,
            "image_shrink": 2,
            "salience_grid": 4,
            "actor_layers": 2,
            "critic_layers": 2,
            "action_distribution": "stretched_normal",
            "optimizer_kwargs": {"precondition_every": 40, "warmup": 20, "beta2": 0.99, "eps": 1e-8},
        },
        "model_kwargs": {
            "cell": "light",
            "deter": 128,
            "hidden": 128,
            "memory_scale": 1.5,
            "latent": "auto",
            "classes": 8,
            "prior_layers": 1,
            "reward_output": "adaptive_two_hot",
            "conditional_reward": True,
            "center_rewards": True,
            "outlier_limit": 10,
            "bins": 63,
            "bin_limit": 15,
            "learn_discount": False,
            "vector_scale": 6,
            "kl_budget": "auto",
            "image_scale": 0.01,
            "image_warmup": 5000,
            "free_nats": 0.1,
            "shared_noise": 4,
        },
        "schedule_kwargs": {
            "search_after": 100,
            "pink_noise": True,
            "long_every": 4,
            "long_length": 32,
            "ratio_falls_after": 50_000,
            "held_out": 0.05,
            "pipelined": True,
        },
        "actor_critic_kwargs": {
            "gradient": "auto",
            "maximize": "start",
            "rollout_gradient_clip": 5,
            "relative_entropy_scale": 0.02,
            "target_entropy": -0.5,
            "target_choice_entropy": 0.4,
            "barrier_scale": 0.05,
            "start_stride": 2,
            "continued_share": 0.75,
            "critic_output": "adaptive_two_hot",
            "average_updates": 100,
            "offline_scale": 0.1,
            "slow_rate": 0.15,
            "actor_rate": 0.25,
        },
    },
    "discrete": {
        "policy_kwargs": {"norm": "layer"},
        "model_kwargs": {"variables": 16, "overfit_decay": 0.003},
    },
    # The decay stands in for the norms that layers have with any discrete actions.
    "continuous": {"model_kwargs": {"recurrent_decay": 0.15}},
    "explorer": {"schedule_kwargs": {"task_every": 3}},
    **dict.fromkeys(("disag", "disag_noise"), _explorer(0.3, members=5, layers=2)),
    "disag_info": _explorer(0.3, members=5, layers=2, samples=5, relative=True),
    **dict.fromkeys(("empow_step", "empow_open", "empow_state"), _explorer(0.1, resolution=0.25)),
    "separation": {
        "representation_kwargs": {
            "adversary_scale": 100,
            "adversary_steps": 2,
            "relative": True,
            "distractor_kl_scale": 0.1,
            "shared_decoder": True,
            "image_weight": 3,
            "reward_weight": 5,
        },
    },
    "inverse": {"representation_kwargs": {"scale": 10, "layers": 2}},
}

_OWN_LAYERS: dict[str, recipes.Layers] = {
    "fast": _FAST,
    "v3": {},
    "v2": recipes.V2,
    "v1": recipes.V1,
    "minatar": recipes.MINATAR,
    "genrl": recipes.GENRL,
    "empowerment": recipes.EMPOWERMENT,
}
# How spaces are read is no part of a recipe.
_SHARED = {"": {"policy_kwargs": {"action_limit": 1e8}}}
PRESETS: dict[str, recipes.Layers] = {name: merged(_SHARED, layers) for name, layers in _OWN_LAYERS.items()}


def _size(width: int) -> dict[str, Any]:
    return {
        "policy_kwargs": {"units": width, "image_depth": width // 16},
        "model_kwargs": {"hidden": width, "deter": 8 * width, "classes": width // 16},
    }


SIZES = {
    name: _size(width)
    for name, width in {"1M": 64, "12M": 256, "25M": 384, "50M": 512, "100M": 768, "200M": 1024, "400M": 1536}.items()
}
