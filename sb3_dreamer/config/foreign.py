"""The arguments of SB3's own algorithms that Dreamer lacks, and what to use in their place."""

_ADVICE = {
    "gradient_steps n_epochs": "Set train_ratio, the replayed steps per collected step.",
    "n_steps": (
        "Returns are taken over imagined rollouts, whose length is horizon. The steps between updates are train_freq."
    ),
    "tau": "Set actor_critic_kwargs['slow_rate'], the rate of the target network.",
    "target_update_interval": "Set actor_critic_kwargs['slow_every'], the updates between two of the target network.",
    "ent_coef": "Set actor_critic_kwargs['entropy_scale'], or its 'target_entropy' to have that tuned.",
    "target_entropy": "Set actor_critic_kwargs['target_entropy'].",
    "gae_lambda": "Set actor_critic_kwargs['return_lambda'].",
    "normalize_advantage": "Set actor_critic_kwargs['scale_returns'].",
    "vf_coef": "The critic has an optimiser of its own. Set actor_critic_kwargs['critic_rate'].",
    "policy_delay": "The actor learns at every update. To slow it, set actor_critic_kwargs['actor_rate'].",
    "max_grad_norm": "Set policy_kwargs['optimizer_kwargs']['max_norm'].",
    "optimizer_class use_rms_prop": "Set policy_kwargs['optimizer_kwargs']['method'].",
    "rms_prop_eps": "Set policy_kwargs['optimizer_kwargs']['eps'].",
    "clip_range clip_range_vf target_kl": "Leave it out: the actor learns on its own fresh rollouts, with no clipping.",
    "target_policy_noise target_noise_clip n_critics": "Leave it out: there is one critic, which values states.",
    "use_sde sde_sample_freq use_sde_at_warmup use_expln full_std clip_mean": (
        "There is no gSDE. Leave it out, or set exploration or action_noise."
    ),
    "exploration_fraction exploration_initial_eps exploration_final_eps": (
        "Set action_noise, with kind='epsilon' and its amount, half_life and floor."
    ),
    "optimize_memory_usage": "Leave it out: each observation is stored once. replay_buffer_kwargs has 'compress'.",
    "handle_timeout_termination": "Leave it out: a time limit never counts as a termination.",
    "rollout_buffer_class rollout_buffer_kwargs": "Set replay_buffer_class or replay_buffer_kwargs.",
    "net_arch": "Set size=, or 'units' and 'actor_layers' in policy_kwargs.",
    "activation_fn": "Set policy_kwargs['activation'] to a name.",
    "ortho_init": "Set policy_kwargs['initializer'].",
    "log_std_init": "Set policy_kwargs['min_std'] and ['max_std'].",
    "squash_output": "Set policy_kwargs['action_distribution'].",
    "share_features_extractor": "Leave it out: the actor and the critic both read the world model's state.",
}
FOREIGN = {key: advice for keys, advice in _ADVICE.items() for key in keys.split()}
