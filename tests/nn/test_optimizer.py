import numpy as np
import pytest
import torch

from sb3_dreamer.nn.optimizer import LaProp
from tests.support import changed, runtime


def make(clip=0.3, warmup=4):
    parameters = {"weight": torch.nn.Parameter(torch.randn(3, 4)), "bias": torch.nn.Parameter(torch.zeros(4))}
    optimizer = LaProp(parameters, clip=clip, beta1=0.9, beta2=0.999, eps=1e-20, warmup=warmup)
    optimizer.learning_rate.fill_(0.01)
    return parameters, optimizer


def step(parameters, optimizer, gradients, apply=True):
    for name, gradient in gradients.items():
        parameters[name].grad = gradient
    norm = optimizer.take_gradients()
    optimizer.step(torch.tensor(apply), runtime())
    return norm


@pytest.mark.parametrize(("clip", "warmup"), [(0.3, 4), (0.0, 0)])
def test_follows_the_equations(clip, warmup):
    parameters, optimizer = make(clip, warmup)
    plain = {name: (p.detach().double().numpy(), 0, 0) for name, p in parameters.items()}
    for n in range(1, 12):
        gradients = {name: torch.randn_like(p) * 10.0 ** (n % 4 - 2) for name, p in parameters.items()}
        norm = step(parameters, optimizer, gradients)
        assert float(norm) == pytest.approx(np.sqrt(sum(float(g.square().sum()) for g in gradients.values())), 1e-5)
        for name, (p, nu, m) in plain.items():
            g = gradients[name].double().numpy()
            if clip:
                g = g / max(1, np.linalg.norm(g) / (clip * max(1e-3, np.linalg.norm(p))))
            nu = 0.999 * nu + 0.001 * g**2
            m = 0.9 * m + 0.1 * g / (np.sqrt(nu / (1 - 0.999**n)) + 1e-20)
            p = p - 0.01 * (min(1, (n - 1) / warmup) if warmup else 1) * m / (1 - 0.9**n)
            plain[name] = p, nu, m
            np.testing.assert_allclose(parameters[name].detach(), p, atol=2e-6)


def test_a_step_that_is_not_applied_changes_nothing():
    parameters, optimizer = make(warmup=0)
    step(parameters, optimizer, {name: torch.randn_like(p) for name, p in parameters.items()})
    before = {key: x.clone() for key, x in (optimizer.state_dict() | parameters).items()}
    step(parameters, optimizer, {name: torch.full_like(p, torch.nan) for name, p in parameters.items()}, apply=False)
    assert not changed(before, optimizer.state_dict() | parameters)
