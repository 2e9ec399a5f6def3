# Atari 100k: 400,000 frames, without sticky actions. The `fast` preset, for a CPU.

atari:
  n_timesteps: 100000
  policy: CnnPolicy
  env_kwargs:
    sticky: false
