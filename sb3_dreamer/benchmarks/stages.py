"""Where an update's time goes, and how much arithmetic it needs."""

import statistics

import torch
from torch.utils.flop_counter import FlopCounterMode

from sb3_dreamer.behavior.imagination import imagine, starts_of
from sb3_dreamer.benchmarks.clock import median_ms, now
from sb3_dreamer.learner.learner import Learner
from sb3_dreamer.nn.runtime import Runtime
from sb3_dreamer.utils.allocator import keeping_freed_memory
from sb3_dreamer.world.specs import Batch


@keeping_freed_memory()
def stage_ms(learner: Learner, batch: Batch, seconds: float) -> dict[str, float]:
    """Each stage runs on its own, with its backward pass. Imagination's is part of "actor and critic"."""
    rounds = [_one_round(learner, batch)]
    while len(rounds) < 4 or sum(sum(times.values()) for times in rounds[1:]) < seconds:
        rounds.append(_one_round(learner, batch))
    return {name: 1000 * statistics.median(times[name] for times in rounds[1:]) for name in rounds[0]}


def _backward(losses: dict[str, torch.Tensor]) -> None:
    torch.stack([loss.mean() for loss in losses.values()]).sum().backward()


def _one_round(learner: Learner, batch: Batch) -> dict[str, float]:
    agent, runtime, settings = learner.agent, learner.runtime, learner.settings
    times, spec = [now()], learner.update_spec(agent.exploration.explores)
    observed = agent.world.observe(batch, runtime)
    outputs = [observed.feature, observed.posterior]
    torch.autograd.backward(outputs, [x.detach() for x in outputs])
    times.append(now())

    observed = observed.detach()
    for x in (observed.embed, observed.feature, observed.posterior):
        x.requires_grad_()
    _backward(agent.world.losses(observed, runtime)[0])
    times.append(now())

    imagine(agent.world, agent.actor, starts_of(observed.feature, settings), settings, runtime)
    times.append(now())
    branches = agent.branches(batch, observed, spec._replace(world=False), runtime)
    _backward({name: loss for branch in branches for name, loss in branch.losses.items()})
    times.append(now())

    for optimizer in learner.optimizers.values():
        optimizer.step(optimizer.take_gradients() < 0)
    times.append(now())
    posterior, model, imagination, behavior, step = torch.tensor(times, dtype=torch.float64).diff().tolist()
    return {
        "encoder and posterior": posterior,
        "model losses": model,
        "imagination": imagination,
        "actor and critic": behavior - imagination,
        "optimiser": step,
    }


def update_gflop(learner: Learner, batch: Batch) -> float:
    """The arithmetic of one update's matrix products and convolutions, as this package carries them out."""
    agent = learner.agent
    with FlopCounterMode(display=False) as counter:
        losses = agent.losses(batch, learner.update_spec(agent.exploration.explores), Runtime(learner.device)).losses
        _backward(losses)
    return counter.get_total_flops() / 1e9


def matmul_gflops(device: torch.device, dtype: torch.dtype, seconds: float) -> float:
    """The rate of one large matrix product."""
    side = 1024 if device.type == "cpu" else 8192
    x = torch.randn(side, side, device=device, dtype=dtype)
    return 2 * side**3 / 1e6 / median_ms(seconds, product=lambda: x @ x)["product"]
