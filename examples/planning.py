"""Model-predictive control for a cost that the model never trained on: hold a pendulum at an angle of your choice.

At each step, the cross-entropy method tries batches of plans in the world model, from the live state.
"""

import numpy as np

from sb3_dreamer import Dreamer, make_env

ANGLE, HORIZON, PLANS, ELITES = 2.8, 15, 300, 30  # The angle is in radians from the top.


def cost(observation: np.ndarray) -> np.ndarray:
    cosine, sine, speed = np.moveaxis(observation, -1, 0)
    return np.hypot(cosine - np.cos(ANGLE), sine - np.sin(ANGLE)) + 0.05 * np.abs(speed)


def improve(model: Dreamer, state: tuple, plan: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """A better (HORIZON, 1, 1) plan than this one."""
    spread = 1.0
    for _ in range(3):
        plans = rng.normal(plan, spread, (HORIZON, PLANS, 1)).clip(-2, 2)
        costs = cost(model.imagine(state=state, actions=plans).observation).sum(0)
        elites = plans[:, costs.argsort()[:ELITES]]
        plan, spread = elites.mean(1, keepdims=True), elites.std(1, keepdims=True)
    return plan


def main(steps: int = 4000, length: int = 150) -> None:
    model = Dreamer("MlpPolicy", "Pendulum-v1", exploration="random", seed=0).learn(steps)
    env, rng = make_env("Pendulum-v1"), np.random.default_rng(0)
    observation, state, plan = env.reset(seed=0)[0], None, np.zeros((HORIZON, 1, 1))
    for _ in range(length):
        _, state = model.predict(observation, state, deterministic=True)
        plan = improve(model, state, plan, rng)
        state = model.with_action(state, plan[0, 0])  # The model must know what was really done.
        observation, plan = env.step(plan[0, 0])[0], np.concatenate([plan[1:], plan[-1:]])
    print(f"The pendulum is at {np.arctan2(observation[1], observation[0]):.2f}, and was asked for {ANGLE}.")


if __name__ == "__main__":
    main()
