import pytest
import torch

from sb3_dreamer.behavior.continuous import DISTRIBUTIONS
from sb3_dreamer.config import PolicySettings

COUNT = 50_000
NOISE = torch.distributions.Normal(0, 1).icdf((torch.arange(COUNT)[:, None] + 0.5) / COUNT)


def make(name, **settings):
    head = DISTRIBUTIONS[name](4, 1, PolicySettings(action_distribution=name, **settings))
    with torch.no_grad():
        for parameter in head.parameters():
            parameter += 0.2 * torch.randn_like(parameter)
    return head, head(torch.randn(1, 4).expand(COUNT, -1))


@pytest.mark.parametrize("name", ["bounded_normal", "truncated_normal", "normal", "tanh_normal"])
def test_density_entropy_and_mode_are_those_of_the_samples(name):
    head, parameters = make(name, initial_std=0.5)
    samples = head.sample(parameters, NOISE).detach()
    log_prob, entropy = head.score(parameters, samples)
    # The samples are evenly spaced quantiles, so the gaps between them give the density.
    density = 200 / COUNT / (samples[200:, 0] - samples[:-200, 0])
    torch.testing.assert_close(log_prob[2100:-2100].exp(), density[2000:-2000], rtol=0.01, atol=0)
    assert entropy[0].item() == pytest.approx(-log_prob.mean().item(), abs=0.01)
    assert head.score(parameters, head.sample(parameters, None))[0][0] > log_prob.max() - 0.01


@pytest.mark.parametrize("name", ["clipped_normal", "truncated_normal", "tanh_normal", "discretized"])
def test_samples_stay_within_the_bounds_and_pass_gradients(name):
    head, parameters = make(name)
    samples = head.sample(parameters, 3 * NOISE)
    assert samples.abs().max() <= 1
    samples.square().sum().backward()
    assert all(p.grad.isfinite().all() and p.grad.any() for p in head.parameters())


def test_discretized_samples_take_even_values_as_often_as_they_are_scored():
    head, parameters = make("discretized")
    values, counts = head.sample(parameters, NOISE).detach().round(decimals=4).unique(return_counts=True)
    assert values.tolist() == [-1, -0.5, 0, 0.5, 1]
    log_prob, entropy = head.score([parameters[0][:5]], values[:, None])
    torch.testing.assert_close(log_prob.exp(), counts / COUNT, atol=1e-4, rtol=0)
    assert entropy[0].item() == pytest.approx(-(log_prob.exp() * log_prob).sum().item())
    assert head.sample(parameters, None)[0] == values[counts.argmax()]


def test_the_tanh_normal_starts_at_its_deviation():
    head = DISTRIBUTIONS["tanh_normal"](4, 1, PolicySettings(min_std=1e-4))
    assert head(torch.zeros(1, 4))[1].item() == pytest.approx(5.0001)


@pytest.mark.parametrize("mean", [0.0, 1.0, -3.0])
@pytest.mark.parametrize("std", [0.1, 1.0])
def test_the_squashed_normals_entropy_is_that_of_its_samples(mean, std):
    head, parameters = make("squashed_normal")[0], [torch.full((COUNT, 1), x) for x in (mean, std)]
    samples = head.sample(parameters, NOISE)
    theirs = torch.distributions.TransformedDistribution(
        torch.distributions.Normal(mean, std), torch.distributions.TanhTransform()
    )
    log_prob, entropy = head.score(parameters, samples)
    torch.testing.assert_close(log_prob[500:-500], theirs.log_prob(samples[500:-500, 0]), atol=0.01, rtol=0)
    assert entropy[0].item() == pytest.approx(-log_prob.mean().item(), abs=0.04)


def test_the_stretched_normal_reaches_a_bound_at_the_entropy_where_the_squashed_one_falls_short():
    squashed, stretched = make("squashed_normal")[0], make("stretched_normal")[0]
    parameters = [torch.full((COUNT, 1), x) for x in (1.0, 0.4)]
    assert squashed.sample(parameters, None).max() < 0.8
    assert stretched.sample(parameters, None).min() > 1
    entropies = [head.score(parameters, head.sample(parameters, NOISE))[1] for head in (squashed, stretched)]
    torch.testing.assert_close(*entropies, atol=1e-3, rtol=0)
