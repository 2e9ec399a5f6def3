"""Presets and sizes: each is the settings in which it differs from the schema's defaults.

A preset is a stack of layers. Each is named by the traits that an environment must have for it to apply:
"continuous" if all actions are, and "images" if any observation is one.
"""

from typing import Any

PRESETS: dict[str, dict[str, dict[str, Any]]] = {
    "v3": {},
    "fast": {
        "": {
            "learning_rate": 2e-3,
            "buffer_size": 500_000,
            "learning_starts": 256,
            "batch_length": 16,
            "train_ratio": 64,
            "gamma": 0.99,
            "policy_kwargs": {
                "units": 64,
                "encoder_layers": 2,
                "decoder_layers": 2,
                "actor_layers": 2,
                "critic_layers": 2,
                "image_network": "patch",
                "image_depth": 16,
                "min_std": 0.2,
                "optimizer_kwargs": {"warmup": 20, "beta2": 0.99},
            },
            "model_kwargs": {
                "deter": 256,
                "hidden": 64,
                "variables": 16,
                "classes": 8,
                "prior_layers": 1,
                "bins": 63,
                "bin_limit": 15,
                "free_nats": 0.1,
                "vector_scale": 10,
            },
            "actor_critic_kwargs": {"gradient": "auto", "start_stride": 2, "actor_rate": 0.25},
        }
    },
}


def _size(width: int) -> dict[str, Any]:
    return {
        "policy_kwargs": {"units": width, "image_depth": width // 16},
        "model_kwargs": {"hidden": width, "deter": 8 * width, "classes": width // 16},
    }


SIZES = {
    name: _size(width)
    for name, width in {"1M": 64, "12M": 256, "25M": 384, "50M": 512, "100M": 768, "200M": 1024, "400M": 1536}.items()
}
