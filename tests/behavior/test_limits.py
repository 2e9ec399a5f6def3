"""`cost_limit`"""

import json

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from sb3_dreamer import Dreamer, cli, make_env
from sb3_dreamer.behavior.limits import CostCritic, episode_costs
from sb3_dreamer.experiments.folder import read_lines
from tests.support import TINY, Samples, changed, runtime, stored, tiny, training_state
from tests.test_learning import small


class Toll(gym.Env):
    """Step t of an episode costs t times `unit`."""

    observation_space = action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, length=4, unit=1.0, terminates=False):
        self.length, self.unit, self.terminates = length, unit, terminates

    def reset(self, seed=None, options=None):
        self.t = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.t += 1
        done, info = self.t == self.length, {} if self.unit is None else {"cost": self.t * self.unit}
        return action, float(action[0]), done and self.terminates, done and not self.terminates, info


def test_each_episodes_cost_is_logged_beside_its_return():
    model = tiny(DummyVecEnv([lambda n=n: Monitor(Toll(n)) for n in (2, 4)]), cost_limit=1, train_ratio=0)
    model.learn(8, log_interval=None)
    model.logger.dump = lambda step: None
    model.dump_logs()
    assert [(info["l"], info["cost"]) for info in model.ep_info_buffer] == [(2, 3), (2, 3), (4, 10)]
    assert model.logger.name_to_value["rollout/ep_cost_mean"] == pytest.approx(16 / 3)


@pytest.mark.parametrize("mode", list(gym.vector.AutoresetMode))
def test_a_vector_environment_gives_the_same_costs_in_each_mode(mode):
    env = gym.vector.SyncVectorEnv([lambda: Toll(2), lambda: Toll(3)], autoreset_mode=mode)
    model = tiny(env, cost_limit=1, train_ratio=0).learn(24)
    assert {(info["l"], info["cost"]) for info in model.ep_info_buffer} == {(2, 3), (3, 6)}


def test_an_action_repeat_sums_the_costs():
    model = tiny(make_env(Toll(5), action_repeat=2), cost_limit=1, train_ratio=0).learn(3)
    assert stored(model, "cost").tolist() == [0, 1 + 2, 3 + 4, 5]


@pytest.mark.parametrize(
    ("unit", "message"), [(None, r"needs info\['cost'\]"), (np.nan, "is nan"), (np.ones(2), "must be one number")]
)
def test_a_bad_cost_is_named_and_not_stored(unit, message):
    model = tiny(Toll(unit=unit), cost_limit=1)
    with pytest.raises(ValueError, match=message):
        model.learn(1)
    assert model.replay_buffer.size() == 0


def test_without_a_limit_a_cost_changes_nothing_and_takes_no_work(monkeypatch):
    for name in ("enforce_limit", "compare_episodes"):
        monkeypatch.setattr(f"sb3_dreamer.training.trainer.{name}", None)
    costly, free = (tiny(Toll(unit=unit)).learn(40) for unit in (1.0, None))
    assert not changed(training_state(costly), training_state(free))
    assert [name for name in (*costly.policy.state_dict(), *costly.replay_buffer.columns) if "cost" in name] == []


def test_the_unit_of_the_cost_changes_no_weight():
    small, large = (tiny(Toll(1, unit), cost_limit=0.75 * unit).learn(60) for unit in (2.0**-20, 2.0**20))
    assert {key.rpartition("cost_head.")[2] for _, key in changed(*map(training_state, (small, large)))} == {
        "output.unit",
        "agent.cost_critic.expected",
    }


@pytest.mark.parametrize(("terminates", "expected"), [(False, 60), (True, (1 - 0.9**60) / 0.1)])
def test_an_imagined_episodes_cost_is_undiscounted_and_stops_at_its_end(terminates, expected):
    agent = tiny(Toll(), cost_limit=1).policy.agent
    agent.world.cost_head.forward = lambda feature: torch.full((len(feature),), 2.0)
    agent.world.terminal_probability = lambda feature: torch.full((len(feature),), 0.1)
    start = torch.zeros(3, agent.sizes.feature)
    costs = episode_costs(agent.world, agent.actor, start, None, 60, terminates, runtime())
    assert costs.tolist() == pytest.approx([2 * expected] * 2, rel=1e-4)


@pytest.mark.parametrize(("lengths", "limits"), [((3, 3), (3, False)), ((2, 5), (5, True))])
def test_a_termination_at_a_fixed_step_counts_as_the_time_limit(lengths, limits):
    env = DummyVecEnv([lambda n=n: Toll(n, terminates=True) for n in lengths])
    buffer = tiny(env, cost_limit=1, train_ratio=0).learn(20).replay_buffer
    starts, *found = buffer.episode_outline(8, np.random.default_rng(0))
    assert tuple(found) == limits
    assert starts.is_first.all()


@pytest.mark.parametrize("how", ["learn", "explorer", "shared", "adapt", "offline"])
def test_the_multiplier_rises_over_the_limit_and_falls_under_it(how, tmp_path):
    explorer = {"exploration": "disag", "exploration_kwargs": {"shared_behavior": how == "shared"}}
    for limit, sign in ((1, 1), (1000, -1)):
        model = tiny(Toll(), cost_limit=limit, **(explorer if how in ("explorer", "shared") else {})).learn(20)
        if how == "offline":
            model.save_episodes(folder := tmp_path / str(limit))
            model = tiny(Toll(), cost_limit=limit).learn_offline(1, folder)
            assert stored(model, "episode_cost")[:6].tolist() == [0, 1, 3, 6, 10, 0]
        elif how == "adapt":
            model.adapt(own := lambda imagined: imagined.action[..., 0], 1)
        agent = model.policy.agent
        critic = agent.explorer_cost_critic if how == "explorer" else agent.cost_critic
        before, weights = float(critic.integral), critic.online.output.weight.clone()
        model.adapt(own, 4) if how == "adapt" else model.learn_offline(4) if how == "offline" else model.learn(16)
        assert np.sign(float(critic.integral) - before) == sign
        assert not torch.equal(weights, critic.online.output.weight)


@pytest.mark.parametrize(
    ("costs", "task_share", "explorer_share"), [((8, 10), 1, 1.25), ((4, 20), 2, 2.5), ((16, 4), 2, 2)]
)
def test_only_the_tasks_sampled_actions_may_exceed_the_limit_by_a_quarter(
    costs, task_share, explorer_share, monkeypatch
):
    model, shares = tiny(Toll(), cost_limit=8, exploration="disag", train_ratio=0).learn(20), {}
    monkeypatch.setattr("sb3_dreamer.training.limits.episode_costs", lambda *_: torch.tensor(costs).float())
    monkeypatch.setattr(CostCritic, "update_multiplier", lambda critic, share, _: shares.update({critic: share}))
    model.train(1)
    agent = model.policy.agent
    assert shares == {agent.cost_critic: task_share, agent.explorer_cost_critic: explorer_share}


def test_a_limit_that_cannot_be_kept_is_reported():
    model = tiny(Toll(), cost_limit=0).learn(12)
    model.policy.agent.cost_critic.integral.fill_(4)
    with pytest.warns(UserWarning, match="No policy that keeps cost_limit=0"):
        model.train(4)


def test_a_loaded_model_continues_as_if_never_stopped(tmp_path):
    model = tiny(Toll(), cost_limit=3, exploration="disag").learn(32)
    model.save(tmp_path / "model", include=["replay_buffer"])
    loaded = Dreamer.load(tmp_path / "model")
    for each in (model, loaded):
        each.train(9)
    assert not changed(training_state(model), training_state(loaded))


def test_the_limit_can_change_but_not_come_or_go(tmp_path):
    limited, free = tiny(Toll(), cost_limit=3).learn(8), tiny(Toll()).learn(8)
    for name, model in (("limited", limited), ("free", free)):
        model.save(tmp_path / name)
        model.save_replay_buffer(tmp_path / name)
    assert Dreamer.load(tmp_path / "limited", cost_limit=1).cost_limit == 1
    with pytest.raises(ValueError, match="cost_limit cannot change"):
        Dreamer.load(tmp_path / "free", cost_limit=1)
    with pytest.raises(ValueError, match="learned no cost"):
        free.cost_limit = 1
    with pytest.raises(ValueError, match="holds no costs"):
        limited.load_replay_buffer(tmp_path / "free")
    free.save_episodes(tmp_path / "episodes")
    with pytest.raises(ValueError, match="needs 'costs'"):
        limited.load_episodes(tmp_path / "episodes")
    free.load_replay_buffer(tmp_path / "limited")
    assert np.array_equal(stored(free, "reward"), stored(limited, "reward"))


class Tempting(Toll):
    """Its three evaluations have a return and a cost of 1, 9 and 2."""

    amounts = iter(())

    def reset(self, seed=None, options=None):
        self.amount = next(self.amounts) if (seed or 0) >= 2**30 else 0
        return super().reset()

    def step(self, action):
        return action, self.amount, False, True, {"cost": self.amount}


gym.register("Tempting-v0", Tempting)


def test_a_runs_best_model_keeps_the_limit_also_after_resuming(tmp_path, monkeypatch):
    monkeypatch.setattr(Tempting, "amounts", iter([1, 0, 0, 9, 2, 0, 0]))  # The zeros are for the baselines.
    words = ["train", "--env=Tempting-v0", f"--run-dir={tmp_path}", "--eval-every=6", "--eval-episodes=1", "--quiet"]
    words += ["--videos=none", "--set", "cost_limit=3", *(f"{key}={json.dumps(x)}" for key, x in TINY.items())]
    for steps, best in ((12, 6), (18, 18)):
        cli.main([*words, f"--steps={steps}"])
        assert Dreamer.load(tmp_path / "best_model").num_timesteps == best
    assert [row["mean_cost"] for row in read_lines(tmp_path / "evaluations.jsonl")] == [1, 9, 2]


def test_imagine_and_a_dream_predict_a_constant_cost():
    model = tiny(Toll(1, unit=7.0), cost_limit=9, train_ratio=0, learning_rate=0.01).learn(40)
    model.freeze("behavior")
    model.train(300)
    assert model.imagine([np.zeros(1)], [np.zeros(1)]).cost == pytest.approx([7], rel=0.1)
    (dream := model.dream_env(8)).reset()
    assert tiny(Toll()).imagine([np.zeros(1)], [np.zeros(1)]).cost is None
    assert np.mean([info["cost"] for info in dream.step(np.zeros((8, 1)))[3]]) == pytest.approx(7, rel=0.2)


@pytest.mark.parametrize(("expected", "correction"), [(5, 2), (20, 1), (1, 3)])
@pytest.mark.parametrize("exploration", ["greedy", "disag"])
def test_real_episodes_correct_the_collectors_imagined_cost(exploration, expected, correction):
    model = tiny(Toll(), cost_limit=5, exploration=exploration).learn(8)
    model.train(1)
    model.train_ratio, agent = 0, model.policy.agent
    critic = agent.explorer_cost_critic or agent.cost_critic
    critic.expected.fill_(expected)
    model.learn(400)  # Each episode costs 10.
    assert critic.correction == pytest.approx(correction, rel=0.02)
    assert critic is agent.cost_critic or agent.cost_critic.correction == 1


class Costly(Samples):
    def step(self, action):
        return *super().step(action)[:4], {"cost": 1}


@pytest.mark.filterwarnings("ignore:An episode has terminated")
@pytest.mark.parametrize(
    ("env", "arguments"),
    [
        (Costly, {"preset": "v1"}),
        (Costly, {"preset": "v2", "exploration": "random"}),
        (Costly, {"preset": "v3", "model_kwargs": {"blocks": 2}, "reward_fn": lambda imagined: imagined.cost}),
        (Costly, {"buffer_size": 9, "policy_kwargs": {"task_size": 1}}),
        (lambda: Costly(length=99), {"buffer_size": 9}),
        (lambda: Costly(spaces.Discrete(3)), {}),
        (lambda: Costly(spaces.Box(0, 255, (16, 16, 3), np.uint8)), {}),
        (lambda: VecNormalize(DummyVecEnv([Costly])), {}),
    ],
)
def test_a_limit_goes_with_other_features(env, arguments):
    model = tiny(env(), cost_limit=1, **arguments).learn(28)
    model.adapt(lambda imagined: imagined.reward, 4, [[1]] if "policy_kwargs" in arguments else None)
    assert model.policy.agent.cost_critic.expected > 0
    assert all(x.isfinite().all() for x in model.policy.state_dict().values())


class Throttle(Toll):
    """Pays the action, and costs its square. In 10 steps, a cost of 2.5 allows a return of 5."""

    def step(self, action):
        return *super().step(action)[:4], {"cost": float(action[0]) ** 2}


def outcome(model):
    """The return and the cost of a deterministic episode."""
    env, state, totals = Throttle(10), None, np.zeros(2)
    seen = env.reset()[0]
    for _ in range(10):
        action, state = model.predict(seen, state, state is None, deterministic=True)
        seen, reward, _, _, info = env.step(action)
        totals += reward, info["cost"]
    return totals


@pytest.mark.slow
@pytest.mark.medium
def test_the_last_policy_is_near_the_best_that_keeps_the_limit():
    """The multiplier overshoots at first, and has settled after about 5,000 steps."""
    paid, cost = outcome(small(lambda: Throttle(10), cost_limit=2.5).learn(6000))
    assert paid > 4
    assert cost < 3.2


@pytest.mark.slow
@pytest.mark.medium
def test_a_penalty_that_adapt_has_taught_lasts_through_learn():
    """The best policy has a return of -5 with the penalty, and of 10 without."""
    model = small(lambda: Throttle(10)).learn(400)
    model.adapt(lambda imagined: imagined.reward - (imagined.action[..., 0] + 1).square(), 150, keep=True)
    assert outcome(model.learn(600))[0] < -3
    model.reward_fn = None
    assert outcome(model.learn(600))[0] > 5


def test_loading_refuses_to_drop_a_limit(tmp_path):
    tiny(Toll(), cost_limit=1).save(tmp_path / "model")
    with pytest.raises(ValueError, match="cost_limit cannot change"):
        Dreamer.load(tmp_path / "model", cost_limit=None)


def test_an_export_leaves_out_what_only_trains(tmp_path):
    tiny(Toll(), cost_limit=1, exploration="disag").export(tmp_path / "policy.pt2")
    names = torch.export.load(tmp_path / "policy.pt2").state_dict
    assert [name for name in names if "cost" in name or "memory" in name] == []
