import numpy as np
import pytest
import torch
from scipy import integrate, stats

from sb3_dreamer.behavior.imagination import Imagined
from sb3_dreamer.exploration.disagreement import Disagreement, InformationGain, RandomPriors
from sb3_dreamer.world.specs import Observed
from tests.support import random_batch, runtime, tiny, tiny_agent

SMALL = {"members": 5, "layers": 2}
NORMAL = {"latent": "normal", "variables": 12}


def steps(feature, action):
    blank = torch.zeros(action.shape[:2])
    return Imagined(feature, action, blank, blank, blank, blank, blank, blank[0], None, None)


@pytest.mark.parametrize("log", [False, True])
def test_the_reward_is_the_deviation_of_the_members_for_the_action_taken(log):
    explorer, feature, action = Disagreement(tiny_agent().sizes, log=log), torch.randn(4, 5, 28), torch.rand(3, 5, 2)
    reward = explorer.reward(steps(feature, action), runtime())
    for t in range(3):
        deviation = explorer(feature[t], action[t]).std(0, correction=0).mean(-1)
        torch.testing.assert_close(reward[t], deviation.log() if log else deviation)


@pytest.mark.parametrize("kind", [Disagreement, InformationGain])
def test_the_log_of_no_disagreement_is_finite(kind):
    explorer = kind(tiny_agent().sizes, log=True)
    explorer.ensemble.layers[-1].weight.data.zero_()
    reward = explorer.reward(steps(torch.randn(2, 5, 28), torch.rand(1, 5, 2)), runtime())
    torch.testing.assert_close(reward, torch.full((1, 5), 1e-6).log())


@pytest.mark.parametrize("conditioned", [False, True])
@pytest.mark.parametrize("kind", [Disagreement, InformationGain, RandomPriors])
def test_the_action_counts_only_if_asked(kind, conditioned):
    explorer, feature = kind(tiny_agent().sizes, action_conditioned=conditioned), torch.randn(2, 5, 28)
    first, second = (explorer.reward(steps(feature, torch.rand(1, 5, 2)), runtime()) for _ in range(2))
    assert torch.equal(first, second) != conditioned


@pytest.mark.parametrize("latent", [{}, NORMAL], ids=["categorical", "normal"])
@pytest.mark.parametrize("target", ["stoch", "deter", "feat", "embed"])
@pytest.mark.parametrize(("offset", "projection"), [(1, None), (2, None), (1, 3)])
def test_the_ensemble_learns_its_target_and_skips_resets(latent, target, offset, projection):
    agent = tiny_agent(model_kwargs=latent)
    explorer = Disagreement(agent.sizes, target=target, offset=offset, projection=projection)
    batch = random_batch(agent)
    observed = agent.world.observe(batch, runtime()).detach()
    deter, stoch = observed.feature[..., :16], agent.world.rssm.latent.mean(observed.posterior)
    wanted = {"stoch": stoch, "deter": deter, "feat": torch.cat([deter, stoch], -1), "embed": observed.embed}[target]
    wanted = wanted @ explorer.projection.matrix if projection else wanted
    total = 0
    for t in range(6 - offset):
        for b in np.flatnonzero(~batch.is_first[t + 1 : t + offset + 1].any(0)):
            prediction = explorer(observed.feature[t, b][None], batch.previous_action[t + 1, b][None])
            total += (prediction - wanted[t + offset, b]).square().sum(-1).mean()
    found = explorer.losses(agent.world, agent.actor, observed, runtime())["ensemble"]
    torch.testing.assert_close(found, total / (3 * (6 - offset)))


def test_an_offset_beyond_the_window_is_refused():
    with pytest.raises(ValueError, match=r"'offset'\]=4 leaves no pair .* batch_length=4"):
        tiny(exploration="disag_noise", exploration_kwargs={"offset": 4})


@pytest.mark.parametrize("relative", [False, True])
def test_the_information_gain_of_categoricals_is_exact(relative):
    explorer = InformationGain(tiny_agent().sizes, relative=relative, **SMALL)
    feature, action = 5 * torch.randn(2, 7, 28), torch.rand(1, 7, 2)
    probs = explorer(feature[0], action[0]).detach().view(5, 7, 4, 3).softmax(2).numpy()
    expected = (stats.entropy(probs.mean(0), axis=1) - stats.entropy(probs, axis=2).mean(0)).sum(1)
    assert expected.min() > 0.1
    expected /= stats.entropy(probs.mean(0), axis=1).sum(1) + 1e-3 if relative else 1
    np.testing.assert_allclose(explorer.reward(steps(feature, action), runtime())[0].detach(), expected, rtol=1e-4)


@pytest.mark.parametrize(("relative", "least", "most"), [(False, 10, np.inf), (True, 1, 2)])
def test_the_relative_gain_takes_out_most_of_what_noise_adds_when_members_differ_alike(relative, least, most):
    explorer = InformationGain(tiny_agent().sizes, relative=relative, **SMALL)
    noisy = 0.2 * torch.randn(5, 500, 4, 3)
    sure = noisy + torch.tensor([[5.0], [0], [0], [0]])
    explorer.forward = lambda feature, action: torch.cat([noisy, sure], 1).flatten(2)
    reward = explorer.reward(steps(torch.zeros(2, 1000, 28), torch.zeros(1, 1000, 2)), runtime())[0]
    assert least < reward[:500].mean() / reward[500:].mean() < most


def test_the_information_gain_of_normals_is_unbiased():
    explorer = InformationGain(tiny_agent(model_kwargs={"latent": "normal", "variables": 2}).sizes, 7, **SMALL)
    feature, action = 2 * torch.randn(1, 18), torch.rand(1, 2)
    means, stds = (x[:, 0].detach().numpy().T for x in explorer._moments(explorer(feature, action)))
    grid, expected = np.linspace(-30, 30, 60_001), 0
    for mean, std in zip(means, stds, strict=True):
        mixture = stats.norm.pdf(grid[:, None], mean, std).mean(1) + 1e-300
        expected += integrate.trapezoid(-mixture * np.log(mixture), grid) - stats.norm.entropy(mean, std).mean()
    found = explorer.reward(steps(feature.expand(2, 4000, -1), action.expand(1, 4000, -1)), runtime())
    assert expected > 0.2
    assert found.mean().item() == pytest.approx(expected, rel=0.02)


def test_the_priors_are_added_at_their_scale_and_never_train():
    model = tiny(exploration="disag_noise", exploration_kwargs={"noise_scale": 7})
    explorer, rows = model.policy.agent.exploration.explorer, (torch.randn(3, 19), torch.rand(3, 1))
    prior, trained = explorer.priors(*rows), explorer.ensemble(*rows)
    torch.testing.assert_close(explorer(*rows), trained + 7 * prior)
    model.learn(20)
    assert torch.equal(explorer.priors(*rows), prior)
    assert not torch.equal(explorer.ensemble(*rows), trained)


@pytest.mark.parametrize("latent", [{}, NORMAL], ids=["categorical", "normal"])
@pytest.mark.parametrize("kind", [Disagreement, InformationGain, RandomPriors])
def test_disagreement_is_high_where_there_is_no_data_and_falls_with_data(kind, latent):
    agent = tiny_agent(policy_kwargs={"units": 32}, model_kwargs=latent)
    explorer = kind(agent.sizes, **SMALL)
    optimizer, places = torch.optim.Adam(explorer.parameters(), 3e-3), torch.randn(8, 28)
    outcomes = torch.randn(8, agent.world.rssm.latent.width)
    batch = random_batch(agent, size=8)._replace(previous_action=torch.zeros(6, 8, 2))

    def spread_after_seeing(count):
        seen = (torch.arange(8) % count).expand(6, 8)
        for _ in range(300):
            optimizer.zero_grad()
            observed = Observed(batch, None, None, places[seen], outcomes[seen])
            explorer.losses(agent.world, agent.actor, observed, runtime())["ensemble"].backward()
            optimizer.step()
        return explorer.reward(steps(places.expand(2, 8, 28), torch.zeros(1, 8, 2)), runtime())[0]

    first, second = spread_after_seeing(4), spread_after_seeing(8)
    assert first[4:].min() > 10 * first[:4].max()
    assert first[4:].min() > 10 * second[4:].max()
