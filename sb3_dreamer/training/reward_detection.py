"""Tests whether the reward depends on the state, by regressing it on the action."""

import numpy as np

from sb3_dreamer.behavior.actor import Actor
from sb3_dreamer.replay import SequenceReplayBuffer

# A reward depends on the state if the action leaves more than this share of its variance unexplained.
_UNEXPLAINED = 0.01
# The regression's memory is the square of its terms, so a wider action does not get terms for each of its entries.
_MOST_ENTRIES = 128
_PIECE_ROWS = 256


def add_products(
    products: np.ndarray | None,
    action: np.ndarray,
    reward: np.ndarray,
    terminal: np.ndarray,
    continuous: int,
    directed: bool,
) -> np.ndarray:
    """Adds steps to the sums of squares and products for regressing the reward on the usual costs of acting.

    The first `continuous` entries of an encoded action are continuous. If `directed`, the action itself is a term too,
    and not its size alone. What follows a terminal step counts as paying 0. Sums with other terms start again.
    """
    directed = directed and action.shape[1] <= _MOST_ENTRIES
    action = np.minimum(np.maximum(action if directed else action[:, :continuous], -1), 1, dtype=np.float64)
    if ends := np.count_nonzero(terminal):
        action, reward = np.concatenate([action, action[terminal]]), np.append(reward, np.zeros(ends))
    squares, sizes = action[:, :continuous] ** 2, np.abs(action[:, :continuous])
    if continuous > _MOST_ENTRIES:
        squares, sizes = squares.sum(1, keepdims=True), sizes.sum(1, keepdims=True)
    terms = [np.ones((len(action), 1)), *([action] if directed else []), squares, sizes]
    rows = np.concatenate([*terms, np.sqrt(squares.sum(1, keepdims=True)), reward[:, None]], 1)
    return rows.T @ rows + (products if products is not None and len(products) == rows.shape[1] else 0)


def is_explained(products: np.ndarray) -> bool:
    terms, with_reward, square = products[:-1, :-1], products[:-1, -1], products[-1, -1]
    residual = square - with_reward @ np.linalg.lstsq(terms, with_reward, rcond=1e-10)[0]
    variation = square - with_reward[0] ** 2 / terms[0, 0]
    return bool(residual <= _UNEXPLAINED * variation + 1e-9 * square)


def has_state_dependent_reward(buffer: SequenceReplayBuffer, actor: Actor) -> bool:
    """Whether the replay holds a reward that the action does not explain."""
    products, read = None, buffer.read
    for start in buffer.rows[::_PIECE_ROWS]:
        rows = np.arange(start, min(start + _PIECE_ROWS, buffer.rows.stop))
        rows = rows[~read("is_first", rows) & (read("previous", rows) >= buffer.rows.start)]
        steps = read("action", read("previous", rows)), read("reward", rows), read("is_terminal", rows)
        products = add_products(products, *steps, actor.spec.continuous, directed=False)
    return products is not None and bool(products.any()) and not is_explained(products)
