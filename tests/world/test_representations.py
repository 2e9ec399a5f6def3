import pytest
import torch

from sb3_dreamer.agent import Agent, UpdateSpec
from sb3_dreamer.arguments import resolve
from sb3_dreamer.learner.learner import Learner
from sb3_dreamer.world.specs import ActionSpec, ObservationSpec
from tests.support import CPU, random_batch, runtime, tiny, tiny_agent, tiny_arguments


def test_inverse_scores_the_action_taken_in_a_state_from_the_next_embedding():
    agent = tiny_agent(ActionSpec(1, ((3, 1),)), representation="inverse")
    batch = random_batch(agent)
    action = torch.cat([torch.rand(6, 3, 1), torch.eye(3)[torch.randint(3, (6, 3))]], -1)
    observed, total = agent.world.observe(batch._replace(previous_action=action), runtime()), 0
    for t, b in (~batch.is_first[1:]).nonzero():
        raw = agent.world.representation.network(torch.cat([observed.feature[t, b], observed.embed[t + 1, b]]))
        taken = action[t + 1, b]
        total += 0.5 * (raw[0] - taken[0]) ** 2 + torch.nn.functional.cross_entropy(raw[1:], taken[1:])
    torch.testing.assert_close(agent.world.representation.losses(observed, runtime())["inverse"].mean(), total / 15)


@pytest.mark.parametrize("units", [8, 40])
def test_redundancy_follows_its_formula_and_leaves_the_embedding_alone(units):
    agent = tiny_agent(representation="redundancy", policy_kwargs={"units": units})
    observed = agent.world.observe(random_batch(agent), runtime()).detach()
    projected = observed.feature.flatten(0, 1) @ agent.world.representation.projection.weight
    c = torch.cat([projected, observed.embed.flatten(0, 1)], 1).T.corrcoef()[:units, units:]
    expected = 0.05 * ((c.diag() - 1).square().sum() + 5e-4 * (c * (1 - torch.eye(units))).square().sum())
    observed.embed.requires_grad_()
    loss = agent.world.representation.losses(observed, runtime())["redundancy"]
    torch.testing.assert_close(loss, expected, rtol=1e-4, atol=0)
    loss.backward()
    assert observed.embed.grad is None


def test_none_adds_no_loss_and_no_weight():
    agent = tiny_agent(representation="none")
    losses, _ = agent.world.losses(agent.world.observe(random_batch(agent), runtime()), runtime())
    assert set(losses) == {"reward", "continue", "prior", "posterior"}
    assert not list(agent.world.representation.parameters())


def separating(channels, **options):
    specs = {"x": ObservationSpec("vector", (3,)), "image": ObservationSpec("image", (8, 8, channels), bounds=(0, 1))}
    small = {"policy_kwargs": {"image_network": "dense"}, "model_kwargs": {"free_nats": 0}, "preset": "v1"}
    agent = Agent(specs, ActionSpec(2), resolve(tiny_arguments(**small, representation="separation", **options)))
    batch = random_batch(agent)
    return agent, batch._replace(observation=batch.observation | {"image": torch.rand(6, 3, 8, 8, channels)})


@pytest.mark.parametrize("channels", [1, 4])
def test_the_joint_image_is_a_blend_by_a_mask_and_counts_once(channels):
    agent, batch = separating(channels)
    separation, observed = agent.world.representation, agent.world.observe(batch, runtime())
    task = separation.task_decoder(observed.feature.flatten(0, 1))["image"]
    other = separation.distractor_decoder(separation.observe(observed, runtime())[0].flatten(0, 1))["image"]
    mask = torch.sigmoid(separation.masks[0](torch.cat([task[..., channels:], other[..., channels:]], -1)))
    joint = mask * task[..., :channels] + (1 - mask) * other[..., :channels]
    expected = 0.5 * (joint - (batch.observation["image"].flatten(0, 1) - 0.5)).square().sum() / 18
    torch.testing.assert_close(separation.losses(observed, runtime())["decode_image"].mean(), expected)
    (shown,) = separation.views(observed)["image"].masks
    assert 0 < shown.min() <= shown.max() < 1


def test_with_a_shared_decoder_the_distractor_s_layer_must_itself_redraw_the_image():
    agent, batch = separating(3, representation_kwargs={"shared_decoder": True})
    separation, observed = agent.world.representation, agent.world.observe(batch, runtime())
    layer = separation.distractor_decoder(separation.observe(observed, runtime())[0].flatten(0, 1))["image"][..., :3]
    expected = 1.5 * 0.5 * (layer - (batch.observation["image"].flatten(0, 1) - 0.5)).square().sum() / 18
    torch.testing.assert_close(separation.losses(observed, runtime())["distractor_decode_image"].mean(), expected)
    assert separation.lone_decoder is None


def test_each_loss_of_separation_reaches_its_networks_and_no_others():
    agent, batch = separating(3)
    reach = {}
    for name in agent.losses(batch, UpdateSpec(behavior=False), runtime()).losses:
        agent.zero_grad()
        agent.losses(batch, UpdateSpec(behavior=False), runtime()).mean_losses[name].backward()
        moved = [key.split(".") for key, p in agent.world.named_parameters() if p.grad is not None and p.grad.any()]
        reach[name] = {f"own {path[1]}" if path[0] == "representation" else path[0] for path in moved}
    task, distractor = {"encoder", "rssm"}, {"own encoder", "own rssm"}
    assert reach["decode_image"] == task | distractor | {"own task_decoder", "own distractor_decoder", "own masks"}
    assert reach["decode_x"] == task | {"own task_decoder"}
    assert reach["distractor_decode_image"] == distractor | {"own lone_decoder"}
    assert reach["adversary"] == reach["distractor_prior"] == reach["distractor_posterior"] == distractor
    assert reach["reward"] == task | {"reward_head"}


def test_the_adversary_takes_its_own_steps_first_and_they_lower_its_error():
    errors = []
    for steps in (1, 50):
        torch.manual_seed(0)
        agent, batch = separating(3, learning_rate=0.01, representation_kwargs={"adversary_steps": steps})
        learner = Learner(agent, CPU)
        learner.runtime.generator.manual_seed(0)
        errors.append(-learner.gradients(batch, UpdateSpec()).gradients.metrics["adversary_loss"] / 20_000)
        assert learner.optimizers["world.representation.adversary"].steps == steps
        assert not any("adversary" in name for name in learner.optimizers["world"].names)
    assert 0 < errors[1] < 0.7 * errors[0]


def test_separation_needs_an_image():
    with pytest.raises(ValueError, match="needs an image"):
        tiny(representation="separation")
