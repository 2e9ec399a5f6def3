"""Settings of the world model, each against what it promises."""

import pytest
import torch
from torch.distributions import Normal, kl_divergence

from sb3_dreamer.agent import UpdateSpec
from tests.support import random_batch, runtime, tiny_agent


def built(policy=None, **options):
    torch.manual_seed(0)
    agent = tiny_agent(model_kwargs=options, policy_kwargs=policy or {})
    return agent, random_batch(agent)


def losses(agent, batch):
    return agent.losses(batch, UpdateSpec(behavior=False), runtime()).mean_losses


@pytest.mark.parametrize(("steps", "least", "most"), [(1, 0, 0.02), (100, 0.5, 4)])
def test_an_untrained_light_cell_keeps_a_trace_for_its_memory_steps(steps, least, most):
    rssm = built(cell="light", memory_steps=steps)[0].world.rssm
    carry = torch.zeros(2, rssm.deter + rssm.stoch)
    carry[1, : rssm.deter] = 1
    for _ in range(30):
        carry[:, : rssm.deter] = rssm.cell(carry, torch.zeros(())).detach()
    assert least <= (carry[1] - carry[0]).abs().max() < most


@pytest.mark.parametrize("reverse", [False, True])
@pytest.mark.parametrize(("name", "std"), [("sigmoid", torch.sigmoid), ("sigmoid2", lambda x: 2 * (x / 2).sigmoid())])
def test_tanh_normal_latents_have_their_normals_divergence_in_either_direction(name, std, reverse):
    agent, batch = built(latent="tanh_normal", latent_std=name, reverse_kl=reverse, free_nats=0)
    observed = agent.world.observe(batch, runtime())
    raws = observed.posterior, agent.world.rssm.prior(observed.feature[..., :16])
    pair = [Normal(raw[..., :3], std(raw[..., 3:]) + 0.1) for raw in raws]
    torch.testing.assert_close(
        observed.feature[..., 16:], (pair[0].loc + pair[0].scale * runtime().normal(6, 3, 3)).tanh()
    )
    expected = kl_divergence(*pair[:: -1 if reverse else 1]).sum(-1).mean()
    torch.testing.assert_close(losses(agent, batch)["prior"], expected)


def test_each_step_draws_one_prior_for_all_its_rows():
    rssm, deter = built(priors=3)[0].world.rssm, torch.randn(2, 16)
    members = rssm.draw_members(runtime(), 3000, 2)
    assert torch.equal(members[:, 0], members[:, 1])
    assert members[:, 0].histc(3).tolist() == pytest.approx([1000] * 3, rel=0.1)
    expected = torch.stack([rssm.priors[2](deter[0]), rssm.priors[1](deter[1])])
    torch.testing.assert_close(rssm.prior(deter, torch.tensor([2.0, 1.0])), expected)


@pytest.mark.parametrize(("head", "loss"), [("decoder", "decode_x"), ("reward", "reward"), ("continue", "continue")])
def test_only_the_listed_heads_send_gradients_into_the_state(head, loss):
    reaching = set()
    for name in ("decode_x", "reward", "continue"):
        agent, batch = built(gradient_heads=[head])
        losses(agent, batch)[name].backward()
        reaching |= {name for p in agent.world.encoder.parameters() if p.grad is not None}
    assert reaching == {loss}


@pytest.mark.parametrize(("part", "read"), [("deter", slice(16)), ("stoch", slice(16, 28))])
def test_the_decoder_reads_its_part_of_the_state(part, read):
    decoder, feature = (
        built({"decoder_input": part})[0].world.representation.decoder,
        torch.randn(1, 28).requires_grad_(),
    )
    decoder(feature)["x"].sum().backward()
    assert feature.grad[0].nonzero()[:, 0].tolist() == list(range(28))[read]


def test_terminal_steps_get_their_weight_in_the_continue_loss():
    (agent, batch), (weighted, _) = built(), built(terminal_weight=5)
    logit = agent.world.continue_head(agent.world.observe(batch, runtime()).feature)[batch.is_terminal]
    extra = 4 * torch.nn.functional.softplus(logit).sum() / 18
    torch.testing.assert_close(losses(weighted, batch)["continue"], losses(agent, batch)["continue"] + extra)


@pytest.mark.parametrize(("dropout", "untouched"), [("embed_dropout", set()), ("head_dropout", {"prior", "posterior"})])
def test_dropout_changes_the_losses_behind_it_and_never_the_acting(dropout, untouched):
    (agent, batch), (thinned, _) = built(free_nats=0), built(free_nats=0, **{dropout: 0.5})
    before, after = losses(agent, batch), losses(thinned, batch)
    assert {name for name in before if torch.equal(before[name], after[name])} == untouched
    step = batch.start, batch.previous_action[0], {"x": batch.observation["x"][0]}, batch.is_first[0], None
    assert torch.equal(agent.world.step(*step), thinned.world.step(*step))


def test_evaluating_from_the_mean_gives_the_probabilities_of_the_mode():
    (agent, batch), (averaging, _) = built(), built(evaluate_mean=True)
    step = batch.start, batch.previous_action[0], {"x": batch.observation["x"][0]}, batch.is_first[0], None
    mode, mean = (each.world.step(*step)[:, 16:].view(3, 4, 3) for each in (agent, averaging))
    assert torch.equal(mean.argmax(1), mode.argmax(1))
    assert mean.min() > 0
    torch.testing.assert_close(mean.sum(1), torch.ones(3, 3))
