# ViZDoom's scenarios from 64×64 frames, with the `fast` preset. Each action lasts 4 tics, so this is 400,000 tics.

vizdoom/*:
  n_timesteps: 100000
  policy: CnnPolicy
