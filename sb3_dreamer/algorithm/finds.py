"""Whether a reward has been found: whether anything but the action itself has had a say in it."""

import numpy as np

from sb3_dreamer.replay import Steps

# The share of the rewards' variance that the action may leave unexplained, while nothing counts as found.
_UNEXPLAINED = 0.01


def reward_products(steps: Steps, continuous: int, directed: bool) -> np.ndarray:
    """The sums of squares and products for regressing the reward on the usual costs of acting. They add up over steps.

    The first `continuous` entries of an encoded action are continuous. If `directed`, the action itself is a term too,
    and not its size alone. What follows a terminal step counts as paying 0.
    """
    action = np.concatenate([steps.action, steps.action[steps.terminal]]).astype(np.float64).clip(-1, 1)
    reward, numbers = np.append(steps.reward, np.zeros(steps.terminal.sum())), action[:, :continuous]
    costs = numbers**2, np.abs(numbers), np.linalg.norm(numbers, axis=1)
    rows = np.column_stack([np.ones(len(action)), *[action] * directed, *costs, reward])
    return rows.T @ rows


def is_explained(products: np.ndarray) -> bool:
    terms, with_reward, square = products[:-1, :-1], products[:-1, -1], products[-1, -1]
    residual = square - with_reward @ np.linalg.lstsq(terms, with_reward, rcond=1e-10)[0]
    variation = square - with_reward[0] ** 2 / terms[0, 0]
    return bool(residual <= _UNEXPLAINED * variation + 1e-9 * square)
