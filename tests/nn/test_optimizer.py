import numpy as np
import pytest
import torch

from sb3_dreamer.config import OptimizerSettings
from sb3_dreamer.nn.eigenbasis import Eigenbasis
from sb3_dreamer.nn.layers import Precision
from sb3_dreamer.nn.optimizer import Optimizer
from tests.support import changed


def make(clip=0.3, warmup=4, **settings):
    parameters = {"weight": torch.nn.Parameter(torch.randn(3, 4)), "bias": torch.nn.Parameter(torch.zeros(4))}
    optimizer = Optimizer(parameters, OptimizerSettings(clip=clip, warmup=warmup, **settings), Precision())
    optimizer.learning_rate.fill_(0.01)
    return parameters, optimizer


def step(parameters, optimizer, gradients):
    for name, gradient in gradients.items():
        parameters[name].grad = gradient.clone()
    norm = optimizer.take_gradients()
    optimizer.prepare_step()
    optimizer.step()
    optimizer.maintain(int(optimizer.steps))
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


def random_like(parameters):
    return {name: torch.randn_like(p) for name, p in parameters.items()}


def test_adam_with_clipping_and_decay_equals_torchs():
    parameters, optimizer = make(0, 0, method="adam", eps=1e-2, max_norm=3.5, weight_decay=1e-3, decay_biases=False)
    weight, bias = theirs = [torch.nn.Parameter(p.detach().clone()) for p in parameters.values()]
    groups = [{"params": [weight], "weight_decay": 1e-3 / 0.01}, {"params": [bias], "weight_decay": 0}]
    adam = torch.optim.AdamW(groups, 0.01, eps=1e-2)
    for _ in range(20):
        gradients = random_like(parameters)
        step(parameters, optimizer, gradients)
        weight.grad, bias.grad = gradients.values()
        torch.nn.utils.clip_grad_norm_(theirs, 3.5)
        adam.step()
    torch.testing.assert_close(list(parameters.values()), theirs)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_preconditioning_solves_a_badly_conditioned_regression_far_sooner(dtype):
    x = torch.randn(512, 16) * torch.logspace(0, -1, 16) @ torch.linalg.qr(torch.randn(16, 16)).Q
    target = torch.randn(16, 8)

    def error_left(every):
        weight = torch.nn.Parameter(torch.zeros(16, 8))
        settings = OptimizerSettings(warmup=0, beta2=0.99, clip=0, precondition_every=every)
        optimizer = Optimizer({"weight": weight}, settings, Precision(dtype))
        for n in range(1, 301):
            optimizer.learning_rate.fill_(0.1 * (1 - n / 300))
            (x[torch.randint(512, (64,))] @ (weight - target)).square().mean().backward()
            optimizer.take_gradients()
            optimizer.prepare_step()
            optimizer.step()
            optimizer.maintain(n)
        return (weight - target).norm() / target.norm()

    assert error_left(10) < 0.4 * error_left(0)


def test_the_basis_finds_the_eigenvectors_and_keeps_the_moments():
    basis, momentum, square = (
        Eigenbasis(torch.empty(1, 5, 400), Precision()),
        torch.randn(1, 5, 400),
        torch.rand(1, 5, 400),
    )
    gradient = torch.randn(5, 5) @ torch.randn(1, 5, 400)
    basis.track(gradient)
    before, total = momentum.clone(), square.sum(1)
    for _ in range(100):
        basis.refresh(momentum, square)
    expected = torch.linalg.svdvals(gradient).diag_embed() ** 2
    basis.enter(gradient)
    basis.leave(momentum)
    torch.testing.assert_close(gradient @ gradient.mT, expected, atol=1e-4 * expected.max(), rtol=0)
    torch.testing.assert_close(momentum, before, atol=1e-3, rtol=0)
    torch.testing.assert_close(square.sum(1), total, atol=1e-3, rtol=0)


class PlainSoap:
    """LaProp for one matrix in its eigenbases, in float64, without clipping or warm-up."""

    def __init__(self, weight):
        self.weight = weight.detach().double().flatten(1)
        self.momentum = self.square = torch.zeros_like(self.weight)
        self.covariances = [torch.zeros(side, side).double() for side in self.weight.shape]
        self.vectors = [torch.eye(side).double() for side in self.weight.shape]

    def step(self, gradient, n):
        g, (left, right) = gradient.double().flatten(1), self.vectors
        self.covariances = [0.98 * c + 0.02 * x @ x.T for c, x in zip(self.covariances, (g, g.T), strict=True)]
        g = left.T @ g @ right
        self.square = 0.999 * self.square + 0.001 * g**2
        self.momentum = 0.9 * self.momentum + 0.1 * g / (self.square / (1 - 0.999**n)).sqrt()
        self.weight = self.weight - 0.01 * left @ self.momentum @ right.T / (1 - 0.9**n)

    def refresh(self):
        old = list(self.vectors)
        for axis, covariance in enumerate(self.covariances):
            if len(covariance) >= 3:
                order = (old[axis].T @ covariance @ old[axis]).diag().argsort(descending=True)
                self.vectors[axis] = torch.linalg.qr(covariance @ old[axis][:, order]).Q
        left, right = (before.T @ after for before, after in zip(old, self.vectors, strict=True))
        self.momentum, self.square = left.T @ self.momentum @ right, left.T**2 @ self.square @ right**2


def test_stacked_matrices_step_as_each_would_alone():
    shapes = {"a": (3, 4), "tall": (4, 2), "b": (3, 4), "wide": (2, 4), "kernel": (3, 1, 2, 2), "tiny": (2, 2)}
    parameters = {name: torch.nn.Parameter(torch.randn(shape)) for name, shape in shapes.items()}
    optimizer = Optimizer(parameters, OptimizerSettings(clip=0, warmup=0, precondition_every=1), Precision())
    optimizer.learning_rate.fill_(0.01)
    plain = {name: PlainSoap(p) for name, p in parameters.items()}
    for n in range(1, 17):
        # One matrix leaves its stack for a while.
        parameters["a"].requires_grad_(n not in (6, 7, 8))
        optimizer.follow_freezing()
        moving = {name: p for name, p in parameters.items() if p.requires_grad}
        for name, gradient in random_like(moving).items():
            parameters[name].grad = gradient
            plain[name].step(gradient, n)
        optimizer.take_gradients()
        optimizer.prepare_step()
        optimizer.step()
        if n % 4 == 0:
            optimizer.maintain(n)
            for name in moving:
                plain[name].refresh()
    for name, p in parameters.items():
        torch.testing.assert_close(p.detach().flatten(1), plain[name].weight.float(), atol=1e-5, rtol=0)


@pytest.mark.parametrize("every", [0, 7])
def test_descending_on_a_loss_that_is_not_finite_spoils_no_weight_or_moment(every):
    parameters, optimizer = make(warmup=0, precondition_every=every)
    before = {name: p.clone() for name, p in parameters.items()}
    optimizer.descend(torch.nan * sum(p.sum() for p in parameters.values()))
    assert not changed(before, parameters)
    assert all(x.isfinite().all() for x in optimizer.state_dict().values())


def test_a_frozen_parameter_neither_coasts_nor_decays():
    parameters, optimizer = make(warmup=0, weight_decay=0.1, precondition_every=1)
    step(parameters, optimizer, random_like(parameters))
    before = {key: x.clone() for key, x in (optimizer.state_dict() | parameters).items()}
    parameters["weight"].requires_grad_(False)
    optimizer.follow_freezing()
    step(parameters, optimizer, {"bias": torch.randn(4)})
    assert changed(before, optimizer.state_dict() | parameters) == {"steps", "bias", "square.bias", "momentum.bias"}
