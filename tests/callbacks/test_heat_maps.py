import pytest
from PIL import Image

from sb3_dreamer import Explorer, HeatMapCallback, make_env
from tests.exploration.grids import Grid
from tests.support import changed, tiny, training_state


class Rightwards(Explorer):
    def reward(self, imagined, runtime):
        return imagined.action[..., 2]


def test_the_maps_hold_each_cells_visits_and_the_reward_for_arriving_there(tmp_path):
    # The only way into the trap is to the right, and the only way into the top cell is not.
    env = make_env(lambda: Grid([".#", "ST"], 2), n_envs=3)
    maps = HeatMapCallback(every=300, folder=tmp_path)
    tiny(env, exploration=Rightwards, train_ratio=0).learn(300, maps)
    assert maps.visits.total() == 150
    assert maps.visits[0, 1] == pytest.approx(90, abs=20)
    assert maps.rewards() == {(0, 0): 0, (0, 1): 0, (1, 1): 1}
    assert Image.open(tmp_path / "explore_heat_maps_300.png").width == 2 * 324 + 18


def test_the_maps_leave_training_as_it_is():
    models = [tiny(Grid(["S.", ".."], 5), exploration="disag_info") for _ in range(2)]
    assert not changed(training_state(models[0].learn(30, HeatMapCallback(10))), training_state(models[1].learn(30)))


def test_without_an_explorer_there_are_only_visits(tmp_path):
    tiny("MiniGrid-Empty-5x5-v0", train_ratio=0).learn(20, HeatMapCallback(20, tmp_path))
    assert Image.open(tmp_path / "explore_heat_maps_20.png").width == 324 + 18


@pytest.mark.parametrize(("position", "message"), [("agent_pos", "no attribute"), ("max_speed", "a column and a row")])
def test_a_wrong_position_is_named(position, message):
    with pytest.raises(ValueError, match=message):
        tiny().learn(5, HeatMapCallback(position=position))


def test_real_time_is_refused():
    with pytest.raises(ValueError, match="real_time_hz"):
        tiny("MiniGrid-Empty-5x5-v0", schedule_kwargs={"real_time_hz": 99}).learn(5, HeatMapCallback())
