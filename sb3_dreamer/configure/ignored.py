"""Refuses settings that the spaces, or the other settings, would leave without effect."""

from collections.abc import Mapping
from typing import Any

from sb3_dreamer.behavior.imagination import dynamics_share
from sb3_dreamer.settings import Settings
from sb3_dreamer.settings.schema import has_auto_weight
from sb3_dreamer.settings.validation import Fault, SettingError
from sb3_dreamer.world.specs import ActionSpec, ObservationSpec

# Whether a reason holds, the reason, and the keys that it leaves without effect.
Rules = list[tuple[bool, str, str]]

GROUPS = ("policy_kwargs", "model_kwargs", "actor_critic_kwargs", "schedule_kwargs")
OF_CATEGORICALS = "classes unimix evaluate_mean"
OF_LEARNED_LATENTS = (
    f"{OF_CATEGORICALS} variables latent_std latent_min_std shared_noise priors posterior_layers posterior_reads_state "
    "posterior_scale posterior_entropy_scale reverse_kl free_nats free_nats_on_mean embed_dropout embed_size "
    "encoder_layers"
)
_DECODER = "decoder_layers decoder_input decoder_output decoder_kernels decode_terminals"
_SCALES = "vector_scale symbols_scale image_scale"


def _observation_rules(settings: Settings, observations: Mapping[str, ObservationSpec]) -> Rules:
    policy, network = settings.policy_kwargs, settings.policy_kwargs.image_network
    kinds = {spec.kind for spec in observations.values()}
    numeric = [
        spec for spec in observations.values() if spec.kind != "symbols" and not (spec.binary and policy.bernoulli)
    ]
    images = "image_network image_depth image_scale image_activation image_shrink encoder_kernels decoder_kernels"
    no_decoder = settings.representation in ("inverse", "redundancy", "none")
    return [
        ("image" not in kinds, "no observation is read as an image", images),
        ("vector" not in kinds, "no observation is read as a vector", "vector_scale kl_budget"),
        ("symbols" not in kinds, "no observation is read as symbols", "symbols_scale"),
        (kinds == {"image"} and network != "dense", "every observation is an image", "encoder_layers decoder_layers"),
        (any(spec.is_goal for spec in observations.values()), "the replay relabels goals", "search_after"),
        (not numeric, "no observation is read as numbers", "standardize decoder_output"),
        (all(spec.bounds for spec in numeric), "no observation is a vector or an image without bounds", "symlog"),
        (network not in ("strided", "grid"), f"image_network is {network!r}", "encoder_kernels decoder_kernels"),
        (
            policy.has_extractor and settings.representation != "separation",
            "features_extractor_class is the encoder",
            "encoder_layers encoder_kernels",
        ),
        (network == "dense", "image_network is 'dense'", "image_depth"),
        (settings.representation == "separation", "representation='separation' decodes every step", "decode_terminals"),
        (settings.representation != "reconstruction", "representation is not 'reconstruction'", "kl_budget"),
        (no_decoder, f"representation={settings.representation!r} has no decoder", f"{_DECODER} {_SCALES}"),
    ]


def _model_rules(settings: Settings) -> Rules:
    model = settings.model_kwargs
    binned = any("two_hot" in output for output in (model.reward_output, settings.actor_critic_kwargs.critic_output))
    return [
        (model.cell != "block", f"cell is {model.cell!r}", "blocks"),
        (model.cell != "light", f"cell is {model.cell!r}", "memory_steps"),
        ("gru" not in model.cell, f"cell is {model.cell!r}", "cell_layers"),
        (model.latent != "categorical", f"latent is {model.latent!r}", OF_CATEGORICALS),
        (model.latent == "categorical", "latent is 'categorical'", "latent_std latent_min_std"),
        (model.latent == "observation", "latent is 'observation'", OF_LEARNED_LATENTS),
        (not settings.schedule_kwargs.newest_first, "newest_first is off, so no window is new", "overfit_decay"),
        (not binned, "neither reward_output nor critic_output has bins", "bins bin_limit"),
        (
            not model.continue_head,
            "continue_head is off",
            "continue_layers continue_scale learn_discount terminal_weight",
        ),
    ]


def _behavior_rules(settings: Settings, action: ActionSpec) -> Rules:
    options, kind = settings.actor_critic_kwargs, settings.policy_kwargs.action_distribution
    named, unbounded = f"action_distribution is {kind!r}", kind in ("normal", "tanh_normal")
    reinforce = not dynamics_share(action, settings)
    slow = options.slow_scale or options.slow_targets or options.slow_actor
    return [
        (unbounded, named, "max_std"),
        (not unbounded, named, "initial_std"),
        (kind == "discretized", named, "min_std max_std"),
        (kind != "discretized", named, "action_bins"),
        (
            not action.continuous,
            "no action is continuous",
            "action_distribution min_std max_std initial_std action_bins action_limit target_entropy",
        ),
        (not action.groups, "no action is discrete", "target_choice_entropy action_masks"),
        (options.gradient != "mix", f"gradient is {options.gradient!r}", "dynamics_share"),
        (reinforce, "the gradient is by REINFORCE", "closed_loop mean_actions"),
        (not slow, "slow_scale is 0, and slow_targets and slow_actor are off", "slow_rate slow_every"),
        (
            settings.exploration in ("greedy", "random"),
            f"exploration={settings.exploration!r} has no networks",
            "explorer_rate explorer_optimizer_kwargs",
        ),
    ]


def _schedule_rules(settings: Settings) -> Rules:
    schedule, steps = settings.schedule_kwargs, settings.batch_size * settings.batch_length
    unfit = schedule.long_every > 0 and not schedule.long_windows(settings.batch_size, settings.batch_length)
    fit = f"long_length must be above batch_length={settings.batch_length}, and at most half of a batch's {steps} steps"
    one_actor = settings.exploration_kwargs.get("shared_behavior", True)
    seeks_reward = settings.exploration == "greedy" or has_auto_weight(settings)
    return [
        (unfit, fit, "long_every long_length"),
        (not schedule.long_every, "long_every is 0", "long_length"),
        (not seeks_reward, "exploration is not 'greedy', and task_weight is not 'auto'", "search_after"),
        (one_actor, "no explorer has an actor of its own", "task_every explorer_epsilon"),
    ]


def reasons(settings: Settings, observations: Mapping[str, ObservationSpec], action: ActionSpec) -> dict[str, str]:
    """Why each key of the nested settings that has no effect has none."""
    rules = [
        *_observation_rules(settings, observations)[::-1],
        *_model_rules(settings),
        *_behavior_rules(settings, action),
        *_schedule_rules(settings),
    ]
    return {key: reason for applies, reason, keys in rules if applies for key in keys.split()}


def refuse_ignored(
    arguments: Mapping[str, Any], settings: Settings, observations: Mapping[str, ObservationSpec], action: ActionSpec
) -> None:
    ignored, noise = reasons(settings, observations, action), settings.action_noise
    faults = [
        Fault((group, key), f"{group}[{key!r}] would be ignored, because {ignored[key]}. Leave it out.")
        for group in GROUPS
        for key in arguments.get(group) or ()
        if key in ignored
    ]
    if faults:
        raise SettingError.of(faults)
    if noise.kind == "normal" and not action.continuous and (noise.amount or noise.floor or noise.evaluation):
        raise ValueError("Normal action_noise would be ignored, because no action is continuous. Use kind='epsilon'.")
