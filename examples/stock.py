"""Stock-keeping under random demand, against the optimum by dynamic programming. Then "what if I order 9?"."""

import numpy as np
from scipy import stats
from stable_baselines3.common.evaluation import evaluate_policy

from sb3_dreamer import Dreamer, make_env
from sb3_dreamer.benchmarks.tasks import Stock


def optimum(shop: Stock) -> tuple[np.ndarray, float]:
    """The best order for each stock, in a shop that never closes, and what it earns in an episode on average."""
    stock, order, demand = np.ogrid[: shop.capacity + 1, : shop.action_space.n, :60]
    following, profit = shop.outcome(stock, order, demand)
    chance = stats.poisson.pmf(demand, shop.demand)

    def worth(value: np.ndarray) -> np.ndarray:
        """Of each stock and order, given the value of each stock on the next day."""
        return (chance * (profit + value[following])).sum(-1)

    value = np.zeros(shop.capacity + 1)
    for _ in range(500):
        value = worth(value).max(1)
    best, value = worth(value).argmax(1), np.zeros_like(value)
    for _ in range(shop.days):
        value = worth(value)[stock.ravel(), best]
    return best, value[0]


def main(steps: int = 10_000, episodes: int = 400) -> None:
    model = Dreamer("MlpPolicy", Stock(), seed=0).learn(steps)
    earned, _ = evaluate_policy(model, make_env(Stock, n_envs=episodes, seed=1), episodes)
    print(f"It earns {earned:.1f} an episode. The optimum is {optimum(Stock())[1]:.1f}.")

    futures = model.imagine([np.zeros(1, np.float32)], [9], samples=1000)
    left, profit = Stock().outcome(0, 9, np.random.default_rng(0).poisson(Stock.demand, 100_000))
    print(f"Ordering 9 for an empty shelf pays {futures.reward.mean():.2f}, truly {profit.mean():.2f}.")
    print(f"The next stock has a deviation of {futures.observation.std():.2f}, truly {left.std():.2f}.")


if __name__ == "__main__":
    main()
