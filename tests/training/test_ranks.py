"""Two processes under gloo. This file is also the program that each of them runs."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from sb3_dreamer import Dreamer, ResumeCallback
from sb3_dreamer.experiments.folder import read_lines
from sb3_dreamer.nn import ranks
from tests.support import changed, stored, tiny, training_state
from tests.test_learning import Point, score, small

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parents[2]


def run(*arguments):
    """The exit code and the error output of each rank. No launcher stops one when the other dies."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        shared = {"WORLD_SIZE": "2", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free.getsockname()[1])}
    command, shared = [sys.executable, "-m", "tests.training.test_ranks", *map(str, arguments)], os.environ | shared
    processes = [
        subprocess.Popen(command, cwd=ROOT, env=shared | {"RANK": rank}, stderr=subprocess.PIPE, text=True)
        for rank in "01"
    ]
    try:
        return [(process.communicate(timeout=400)[1], process.returncode) for process in processes]
    finally:
        for process in processes:
            process.kill()


def results(job, folder):
    for errors, code in run(job, folder):
        assert code == 0, errors
    return [torch.load(folder / f"{rank}.pt", weights_only=False) for rank in range(2)]


def learn(folder):
    model = small(Point).learn(400, ResumeCallback(folder))
    checkpoints = ResumeCallback(folder)
    resumed = checkpoints.load(model.env)
    assert not changed(training_state(model), training_state(resumed))
    resumed.learn(1200, checkpoints, reset_num_timesteps=False)
    others = [
        tiny(seed=None, **arguments).learn(30)
        for arguments in ({"exploration": "empow_step"}, {"preset": "v2"}, {"preset": "v3", "size": "1M"})
    ]
    return [training_state(each) for each in (resumed, *others)], stored(resumed, "reward"), score(resumed, Point)


@pytest.mark.medium
def test_two_ranks_keep_the_same_state_resume_and_learn(tmp_path):
    (states, rewards, found), (other_states, other_rewards, _) = results("learn", tmp_path)
    for own, other in zip(states, other_states, strict=True):
        # Each rank imagines from its own batch.
        assert all(key.startswith("previous.") for _, key in changed(own, other))
    assert (rewards != other_rewards).mean() > 0.5
    assert found > -2


def update(folder):
    """Three updates on this rank's windows of a fixed batch. Constant draws make it the same however it is split."""
    # Ranks continue a share of each one's rollouts, which are other rows than one process would continue.
    options = {"optimizer_kwargs": {"precondition_every": 0}}
    model = tiny(Point(), exploration="disag", policy_kwargs=options, actor_critic_kwargs={"continued_share": 0})
    learner, before = model.learner, model.policy.parameters_to_vector()
    learner.runtime.normal = lambda *shape: torch.full(shape, 0.3)
    learner.runtime.uniform = lambda *shape: torch.full(shape, 0.6)
    own = slice(4 * ranks.rank(), 4 * ranks.rank() + 8 // ranks.count())
    batch = torch.load(folder / "batch.pt", weights_only=False)
    batch = batch.select(slice(None), own)
    for _ in range(3):
        metrics, _ = learner.apply(learner.gradients(batch, learner.update_spec(True)))
    norms = {key: x for key, x in metrics.items() if key.endswith(("grad_norm", "scale"))}
    return model.policy.parameters_to_vector() - before, norms


def test_two_ranks_update_as_one_process_does_on_the_joined_batch(tmp_path):
    source = tiny(Point(), train_ratio=0).learn(100)
    torch.save(source.learner.batch(source.replay_buffer.sample(8)), tmp_path / "batch.pt")
    (moved, norms), (expected, expected_norms) = results("update", tmp_path)[0], update(tmp_path)
    assert norms == pytest.approx(expected_norms, rel=1e-3)
    assert abs(moved - expected).sum() < 1e-3 * abs(expected).sum()


def die(folder):
    tiny(compile=False).learn(
        1e9, lambda local, _: not (ranks.rank() and local["self"].num_timesteps == 30) or os._exit(9)
    )


def test_if_one_rank_dies_the_other_exits_with_an_error(tmp_path):
    (errors, code), (_, other_code) = run("die", tmp_path)
    assert (code, other_code) == (1, 9)
    assert "Connection" in errors


def test_the_train_command_runs_and_resumes_under_torchrun(tmp_path):
    command = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command += ["--nproc-per-node=2", "-m", "sb3_dreamer", "train", "--env=CartPole-v1", f"--run-dir={tmp_path}"]
    command += ["--log-every=10", "--videos=none", "--eval-episodes=1", "--device=cpu", "--set", "learning_starts=12"]
    for steps in (20, 30):
        output = subprocess.run([*command, f"--steps={steps}"], capture_output=True, text=True)
        assert output.returncode == 0, output.stderr
    assert output.stdout.count("Resuming at step 20") == 1
    assert [row["steps"] for row in read_lines(tmp_path / "metrics.jsonl")] == [10, 20, 30]
    assert Dreamer.load(tmp_path / "model.zip")._n_updates == 4


if __name__ == "__main__":
    torch.set_num_threads(1)
    folder = Path(sys.argv[2])
    torch.save(globals()[sys.argv[1]](folder), folder / f"{ranks.rank()}.pt")
