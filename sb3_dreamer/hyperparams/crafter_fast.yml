# A tenth of Crafter's budget, with the `fast` preset, for a CPU.

Crafter*:
  n_timesteps: 100000
  policy: CnnPolicy
