"""Grid worlds whose empowerment is known exactly, and what an explorer makes of them."""

import itertools

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

from sb3_dreamer import Dreamer

# "#" is a wall, "S" the start, "T" a trap, "n" a source of noise and "N" a trap with noise.
YARD = [
    "......",
    "......",
    ".....T",
    "..n...",
    "......",
    "....N.",
]
MAZE = [
    "n#.....#...#...",
    "S..###.#.#.#.#.",
    "####...#.#.#.#.",
    ".....###.#.#.#.",
    ".#####...#.#.#.",
    ".....#.###.#.#.",
    "####.#.#...#.#.",
    ".....#.#.###.#.",
    ".#####.#.#...#.",
    ".......#...###.",
]
MOVES = [(0, 0), (0, 1), (1, 0), (0, -1), (-1, 0)]
NOISE_BITS = 8


class Grid(gym.Env):
    """Four moves and "stay", with no reward. It observes its cell, one-hot, and bits that are random at a source."""

    action_space = spaces.Discrete(len(MOVES))

    def __init__(self, rows, length):
        self.rows, self.length = rows, length
        self.cells = [(x, y) for y, row in enumerate(rows) for x, kind in enumerate(row) if kind != "#"]
        self.observation_space = spaces.Box(0, 1, (len(self.cells) + NOISE_BITS,))
        self.visits = dict.fromkeys(self.cells, 0)

    def kind(self, cell):
        return self.rows[cell[1]][cell[0]]

    def of_kind(self, kinds):
        return [cell for cell in self.cells if self.kind(cell) in kinds]

    def after(self, cell, action):
        moved = cell[0] + MOVES[action][0], cell[1] + MOVES[action][1]
        return moved if moved in self.visits and self.kind(cell) not in "TN" else cell

    def observe(self):
        bits = self.np_random.integers(0, 2, NOISE_BITS) * (self.kind(self.agent_pos) in "nN")
        return np.concatenate([[cell == self.agent_pos for cell in self.cells], bits]).astype(np.float32)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        starts = self.of_kind("S") or self.of_kind(".n")
        self.agent_pos, self.t = starts[self.np_random.integers(len(starts))], 0
        return self.observe(), {}

    def step(self, action):
        self.agent_pos, self.t = self.after(self.agent_pos, int(action)), self.t + 1
        self.visits[self.agent_pos] += 1
        return self.observe(), 0.0, False, self.t == self.length, {}

    def exact(self, steps, capacity=False, policy=None):
        """For each cell: the entropy of the cell after `steps` actions, or the most that any policy could give it."""
        step = np.zeros((len(self.cells), len(self.cells)))
        for (i, cell), action in itertools.product(enumerate(self.cells), range(len(MOVES))):
            step[i, self.cells.index(self.after(cell, action))] += (
                1 / len(MOVES) if policy is None else policy[i, action]
            )
        final = np.linalg.matrix_power(step, steps)
        return np.log((final > 0).sum(1)) if capacity else -(final * np.log(final.clip(1e-30))).sum(1)


def yard():
    return Grid(YARD, 20)


def yard_model(seed, exploration, device="cpu", **arguments):
    """A model whose replay holds random walks in the yard, and which has made no update."""
    model = Dreamer(
        "MlpPolicy",
        yard(),
        exploration=exploration,
        train_ratio=0,
        learning_starts=10_000,
        schedule_kwargs={"random_start": True},
        seed=seed,
        device=device,
        **arguments,
    )
    return model.learn(10_000)


def walks(env, model=None, episodes=200):
    """Observations, (T + 1, episodes, ...), and actions of the explorer's walks, or without a model of random ones."""
    copies, generator = [Grid(env.rows, env.length) for _ in range(episodes)], np.random.default_rng(0)
    seen, taken, state = [np.array([copy.reset(seed=10_000 + i)[0] for i, copy in enumerate(copies)])], [], None
    for t in range(env.length):
        if model is None:
            action = generator.integers(0, len(MOVES), episodes)
        else:
            action, state = model.predict(seen[-1], state, t == 0, explore=model.settings.exploration != "greedy")
        taken.append(action)
        seen.append(np.array([copy.step(own)[0] for copy, own in zip(copies, action, strict=True)]))
    return np.array(seen), np.array(taken)


def cell_numbers(observations):
    return observations[..., :-NOISE_BITS].argmax(-1)


def by_cell(observations, values):
    cells = cell_numbers(observations)
    return np.array([values[cells == i].mean(0) for i in range(observations.shape[-1] - NOISE_BITS)])


def exact_for(model):
    """The value that this model's explorer should give each cell of the yard."""
    env, name, options = yard(), model.settings.exploration, model.settings.exploration_kwargs
    policy = None
    if name == "empow_state":
        seen, taken = walks(env)
        own = by_cell(seen, _action_probabilities(model, seen, taken))
        policy = (1 - options["uniform_share"]) * own + options["uniform_share"] / len(MOVES)
    return env.exact(options.get("empowerment_steps", 1), name in ("empow_vim", "empow_step_action"), policy)


@torch.no_grad()
def _action_probabilities(model, seen, taken):
    state, probabilities = None, []
    for t, observation in enumerate(seen):
        feature = model.predict(observation, state, t == 0)[1][0]
        logits = model.policy.agent.exploration.actor(torch.from_numpy(feature).to(model.device))[0]
        probabilities.append(logits.softmax(-1).cpu().numpy())
        state = feature, np.eye(len(MOVES), dtype=np.float32)[taken[min(t, len(taken) - 1)]]
    return np.array(probabilities)


def estimated(model):
    """The explorer's reward for arriving at each cell of the yard, on new random walks."""
    seen, taken = walks(yard())
    return by_cell(seen[1:], model.intrinsic_reward(seen, taken))


def scores(estimate, exact):
    """How well an estimate for the yard follows the exact value. Traps and noise are set against the open floor."""
    env = yard()
    trap, noisy_trap, source = (env.cells.index(env.of_kind(kind)[0]) for kind in "TNn")
    floor = [env.cells.index(cell) for cell in open_floor(env) if env.kind(cell) == "."]
    level = estimate[floor].mean()
    return {
        "correlation": np.corrcoef(estimate, exact)[0, 1],
        "floor": level / exact[floor].mean(),
        "trap": estimate[trap] / level,
        "noisy trap": estimate[noisy_trap] / level,
        "noise source": estimate[source] / exact[source] / (level / exact[floor].mean()),
    }


def open_floor(env):
    return [cell for cell in env.cells if len({env.after(cell, action) for action in range(len(MOVES))}) == len(MOVES)]


def shares(model=None):
    """The shares of the explorer's steps in the yard, or of random ones, that end in each kind of place."""
    env = yard()
    cells = cell_numbers(walks(env, model)[0][1:])
    places = {"trap": env.of_kind("TN"), "floor": open_floor(env), "source": env.of_kind("n")}
    return {name: np.isin(cells, [env.cells.index(cell) for cell in some]).mean() for name, some in places.items()}
