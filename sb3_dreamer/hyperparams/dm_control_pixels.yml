# dm-control from 64×64 frames. Each action is taken twice, so this is 100,000 simulator steps.

dm_control/*:
  n_timesteps: 50000
  policy: CnnPolicy
