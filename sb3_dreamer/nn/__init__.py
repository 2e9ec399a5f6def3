"""Layers, distributions and the optimiser. Nothing here knows of reinforcement learning."""
