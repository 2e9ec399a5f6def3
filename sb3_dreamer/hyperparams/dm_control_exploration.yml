# dm-control from state, collected with no regard to reward. The evaluations show the task policy, "zero-shot".

dm_control/*:
  n_timesteps: 50000
  policy: MlpPolicy
  exploration: disag
  model_kwargs:
    shared_noise: 0
