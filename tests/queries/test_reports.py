import copy
import csv
import io
import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from PIL import Image
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from sb3_dreamer import ReportCallback, make_env
from sb3_dreamer.experiments.playing import play
from sb3_dreamer.queries.diagnostics import diagnostics, unusual_rewards
from sb3_dreamer.queries.dreams import actions_taken, pictures, within_one_episode
from sb3_dreamer.queries.open_loop import end_to_end, shortened
from sb3_dreamer.queries.returns import short_returns
from tests.support import Counter, Samples, changed, random_batch, runtime, tiny, tiny_agent, training_state

SEEN = spaces.Dict(
    {"a/b": spaces.Box(0, 255, (3, 16, 20), np.uint8), "symbol": spaces.Discrete(3), "$x": spaces.Box(-1, 1, (2,))}
)


def test_reports_reach_files_and_tensorboard_and_leave_training_as_it_was(tmp_path):
    def own(model, observed):
        return {"steps_shown": torch.tensor(len(observed.feature))}

    def train(callback=None, **arguments):
        env = make_env(lambda: Samples(SEEN), n_envs=2)
        return tiny(env, representation="separation", representation_kwargs={"adversary_steps": 1}, **arguments).learn(
            30, callback
        )

    callback = ReportCallback(25, tmp_path / "new", Samples(copy.deepcopy(SEEN)), length=8, watched=2, functions=[own])
    assert not changed(training_state(train(callback, tensorboard_log=tmp_path / "logs")), training_state(train()))
    names = [
        "dream_a_b_26.gif",
        "parts_a_b_26.gif",
        "dream__x_26.png",
        "reward_26.png",
        "open_loop_26.png",
        "entries.csv",
    ]
    expected = {f"{source}_{name}" for source in ("replay", "held_out") for name in names}
    expected.add("held_out_actions_26.png")
    assert {path.name for path in (tmp_path / "new").iterdir()} == expected
    events = EventAccumulator(str(tmp_path / "logs" / "Dreamer_1")).Reload()
    (film,) = events.Images("held_out/dream_a/b")
    assert film.encoded_image_string == (tmp_path / "new" / "held_out_dream_a_b_26.gif").read_bytes()
    # The held-out episode has five steps, and so six observations.
    assert [events.Scalars(f"{source}/steps_shown")[0].value for source in ("replay", "held_out")] == [8, 6]
    logged = {tag for tag in events.Tags()["scalars"] if tag.startswith("held_out/open_loop/")}
    assert logged == {
        f"held_out/open_loop/{name}/{kind}_{horizon}"
        for name in ("obs_a/b", "obs_symbol", "obs_$x", "reward")
        for kind in ("error", "baseline", "coverage")
        for horizon in (1, 2, 4)
    }


def test_a_report_neither_depends_on_nor_changes_the_programs_global_state():
    model, callback, rows = tiny().learn(20), ReportCallback(length=4, watched=2), []
    model.logger.dump()
    model.logger.dump = lambda _: rows.append(dict(model.logger.name_to_value))
    callback.init_callback(model)
    callback.report()
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    torch.set_default_dtype(torch.float64)
    try:
        with torch.inference_mode(), torch.autocast("cpu"):
            callback.report()
            assert (torch.get_default_dtype(), torch.is_inference_mode_enabled()) == (torch.float64, True)
    finally:
        torch.set_default_dtype(torch.float32)
    assert "replay/open_loop/reward/error_2" in rows[0]
    assert rows[0] == rows[1]
    assert torch.equal(torch.get_rng_state(), before[0])
    assert (np.random.get_state()[1] == before[1]).all()


def test_a_film_shows_truth_prediction_and_error_and_the_prediction_is_blind():
    model = tiny(Samples(spaces.Box(0, 255, (96, 96, 1), np.uint8), length=99)).learn(12)
    batch, world = model.learner.batch(model.replay_buffer.sample(1)), model.policy.agent.world

    def rows(last_shade):
        shades = torch.tensor([10, 20, 30, last_shade], dtype=torch.uint8).view(4, 1, 1, 1, 1)
        drawn = pictures(
            world,
            model.policy.observation_codec,
            batch._replace(observation={"observation": shades.expand(4, 1, 96, 96, 1)}),
            3,
            {},
        )
        film = Image.open(io.BytesIO(drawn["dream_observation"].data))
        film.seek(3)
        return np.array(film.convert("RGB"))[4:, :, 0].reshape(3, 96, 96).astype(float)

    (truth, prediction, error), other = rows(200), rows(50)
    assert (truth.mean(), other[0].mean()) == pytest.approx((200, 50), abs=1)
    np.testing.assert_allclose(other[1], prediction, atol=3)
    np.testing.assert_allclose(error, (prediction - truth + 255) / 2, atol=3)


def test_shown_sequences_cross_no_reset():
    batch = random_batch(tiny_agent())
    shown = within_one_episode(batch, 2)
    assert torch.equal(shown.reward, batch.reward[:4, [2, 1]])


def test_diagnostics_count_the_right_steps():
    agent = tiny_agent(model_kwargs={"unimix": 1})
    world, batch, feature = agent.world, random_batch(agent, 4, 2), torch.zeros(4, 2, 28)
    world.predict = lambda _: (torch.arange(8.0), None)
    world.terminal_probability = lambda _: 1 - torch.tensor([0.2, 0.4, 0.1, 1, 1, 1, 1, 0.8])
    terminal = torch.tensor([1, 0, 0, 0, 0, 0, 0, 1]).view(4, 2).bool()
    batch = batch._replace(reward=torch.tensor([0.0, 0, 0, 0, 0, 0, 1, 2]).view(4, 2), is_terminal=terminal)
    assert diagnostics(world, batch, feature, torch.zeros(4, 2, 12)) == pytest.approx(
        {
            **dict.fromkeys(("posterior_entropy", "prior_entropy", "latent_cross_entropy"), 3 * math.log(4)),
            "reward_error": 20 / 6,  # Rows 1 and 4 begin episodes, and have no reward.
            "reward_where_zero": 2.5,
            "reward_where_positive": 6.5,
            "continue_where_going_on": 0.75,
            "continue_where_terminal": 0.5,
            "end_precision": 1 / 3,
            "end_recall": 0.5,
            "obs_x_spread": batch.observation["x"].numpy().var((0, 1)).mean() ** 0.5,
            "reward_spread": np.std([0, 0, 0, 0, 1, 2]),
            "reward_explained": 1 - np.mean(np.square([0, 2, 3, 5, 5, 5])) / np.var([0, 0, 0, 0, 1, 2]),
        }
    )


def test_a_report_before_any_window_is_stored_is_empty(tmp_path):
    tiny().learn(2, ReportCallback(1, tmp_path))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(("ends", "imagined"), [(0, 15 / 6), (1, 1)])
def test_imagined_returns_count_the_steps_that_the_real_ones_could(ends, imagined):
    """Episodes pay 1, 2, 3. The first terminates and the second times out, and the horizon is 3."""
    model, env = tiny(Counter()), Counter()
    batch = end_to_end(model.policy, [shortened(play(model, env, None), 3) for _ in range(2)])
    world = model.policy.agent.inference_networks.world
    world.predict, world.terminal_probability = lambda x: (torch.ones(len(x)), None), lambda x: 0 * x[:, 0] + ends
    found = short_returns(model.policy, batch, world.observe(batch, runtime()).feature, True, runtime())
    expected = {"real_return": (6 + 5 + 3) / 3, "return_steps": (3 + 3 + 3 + 3 + 2 + 1) / 6}
    assert found == pytest.approx(expected | dict.fromkeys(("imagined_return", "imagined_random_return"), imagined))


@pytest.mark.parametrize(("env", "count"), [(Samples(length=99), 0), (Samples(length=5), 2), (Counter(), 10)])
def test_the_end_of_a_paying_episode_is_an_unusual_reward(env, count):
    """`Samples` always pays 1. In 12 steps, `Counter` pays four times 1, 2 and 3, and terminates twice."""
    assert unusual_rewards(tiny(env).learn(12).replay_buffer) == count


@pytest.mark.parametrize("normalized", [False, True])
def test_an_entry_has_its_name_and_its_units(normalized, tmp_path):
    env = DummyVecEnv([lambda: Samples(spaces.Box(0, np.float32([1, 600])), length=99)])
    callback = ReportCallback(90, tmp_path, length=4, watched=2, names={"observation": ["share, °", "kg"]})
    tiny(VecNormalize(env) if normalized else env, learning_starts=90).learn(90, callback)
    rows = csv.DictReader((tmp_path / "replay_entries.csv").read_text("utf-8").splitlines())
    # The root mean square of the difference of two uniform draws.
    expected = {"share, °": 1 / 6**0.5, "kg": 600 / 6**0.5}
    found = {row["name"]: float(row["baseline"]) for row in rows if row["horizon"] == "1"}
    assert found == pytest.approx(expected, rel=0.25)


def test_the_first_episodes_actions_are_drawn_in_their_units(monkeypatch):
    env = Samples(action_space=spaces.Dict(gear=spaces.Discrete(3, start=4), push=spaces.Box(10, 20, (1,))))
    model = tiny(copy.deepcopy(env))
    batch = end_to_end(model.policy, [play(model, env, None, deterministic=False) for _ in range(2)])
    monkeypatch.setattr("sb3_dreamer.queries.dreams.plots", lambda *arguments: arguments)
    drawn, *_, names = actions_taken(model.policy, batch, {"action/gear": ["gear"], "action/push": ["newtons"]})
    assert names == ["gear", "newtons"]
    np.testing.assert_allclose(drawn, [[x["gear"], *x["push"]] for x in env.actions[:5]])


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ({"observation": ["x"]}, "1 names, but 'observation' has 3 entries"),
        ({"actoin": ["x"]}, "Did you mean 'action'"),
        ({"observation": "xyz"}, "names"),
        (["x", "y", "z"], "names"),
    ],
)
def test_names_that_do_not_fit_are_refused(names, message):
    with pytest.raises(ValueError, match=message):
        tiny().learn(1, ReportCallback(names=names))
