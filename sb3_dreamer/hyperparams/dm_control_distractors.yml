# dm-control from 64×64 frames, before a moving background. Each action is taken twice, so this is 100,000 simulator steps.

dm_control/*:
  n_timesteps: 50000
  policy: CnnPolicy
  representation: inverse
  env_kwargs:
    distractors: generated
