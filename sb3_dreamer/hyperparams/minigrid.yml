# MiniGrid and BabyAI, from the grid of symbols, the direction and the mission.

MiniGrid-*: &grid
  n_timesteps: 50000
  policy: MultiInputPolicy

BabyAI-*: *grid
