"""An update's backward pass, in pieces that start while later losses are still being computed.

An update's graph is a tree. The trunk makes the posterior states, and every branch reads them for losses of its own.
A backward pass does not hold Python's lock, so a second thread can take a branch while the first goes on.
"""

from collections.abc import Iterable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.autograd.graph import get_gradient_edge

from sb3_dreamer.nn.threads import Helper, Job
from sb3_dreamer.world.specs import Observed

_FORKS = ("embed", "feature", "posterior")


class Backward:
    """Adds to each parameter's `grad` what one `backward` of all losses would. Who takes a branch changes no bit."""

    def __init__(self, trunk: Observed, parameters: Iterable[Tensor], helper: Helper) -> None:
        self._helper = helper
        self._outputs = {name: x for name in _FORKS if (x := getattr(trunk, name)).requires_grad}
        forks = {name: x.detach().requires_grad_() for name, x in self._outputs.items()}
        self.observed = trunk._replace(**forks)
        """What the branches must read in place of the trunk."""
        self._leaves = [*forks.values(), *(p for p in parameters if p.requires_grad)]
        # Parameters stop asking for a gradient while imagination runs through them. Their places in the graph do not.
        self._edges = [get_gradient_edge(leaf) for leaf in self._leaves]
        self._branches: dict[bool, list[Job[Sequence[Tensor | None]]]] = {False: [], True: []}

    def start(self, losses: Iterable[Tensor], reaches_trunk: bool) -> None:
        """Takes the scalar losses of one branch."""
        if losses := [loss for loss in losses if loss.requires_grad]:
            gradients = partial(torch.autograd.grad, losses, self._edges, allow_unused=True)
            self._branches[reaches_trunk].append(self._helper.start(gradients))

    def finish(self, losses: Iterable[Tensor]) -> None:
        """Takes the scalar losses that have read the trunk itself, and ends the pass."""
        self._collect(self._branches[True])
        forks = zip(self._outputs.values(), self._leaves, strict=False)
        roots = [(x, fork.grad) for x, fork in forks if fork.grad is not None]
        if roots := roots + [(loss, torch.ones_like(loss)) for loss in losses if loss.requires_grad]:
            torch.autograd.backward(*zip(*roots, strict=True))
        self._collect(self._branches[False])

    def _collect(self, branches: list[Job[Sequence[Tensor | None]]]) -> None:
        # From the back, where those wait that the helper has not begun.
        for branch in reversed(branches):
            for leaf, gradient in zip(self._leaves, branch(), strict=True):
                if gradient is not None:
                    leaf.grad = gradient if leaf.grad is None else leaf.grad + gradient
