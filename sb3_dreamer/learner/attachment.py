"""A module of the user's that trains beside the world model."""

import copy
from collections.abc import Mapping

from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from sb3_dreamer.world.specs import Observed


class Attachment(nn.Module):
    def __init__(self, name: str, module: nn.Module, detach: bool) -> None:
        super().__init__()
        if not isinstance(name, str) or not name.isidentifier():
            raise ValueError(f"An attached module's name must be letters, digits and underscores, but is {name!r}.")
        if not isinstance(module, nn.Module):
            raise TypeError(f"attach needs a torch.nn.Module, but got {module!r}.")
        if any(isinstance(p, nn.UninitializedParameter) for p in module.parameters()):
            raise ValueError(f"{name!r} has lazy layers. Give them their widths, from model.sizes.")
        if detach and not any(p.requires_grad for p in module.parameters()):
            raise ValueError(f"{name!r} has no parameter to train, so with detach=True its loss would move nothing.")
        self.name, self.module, self.detach = name, module, detach

    def snapshot(self) -> nn.Module:
        """A copy of the module on the CPU. Tensors that it has kept from a forward pass lose their history."""
        kept = tree_leaves([vars(part) for part in self.module.modules()])
        detached = {id(x): x.detach().cpu() for x in kept if isinstance(x, Tensor) and not x.is_leaf}
        return copy.deepcopy(self.module, detached).cpu()

    def forward(self, observed: Observed) -> dict[str, Tensor]:
        result = self.module(observed.detach() if self.detach else observed)
        losses = (
            {f"{self.name}_{k}": x for k, x in result.items()} if isinstance(result, Mapping) else {self.name: result}
        )
        for loss in losses.values():
            if not isinstance(loss, Tensor) or loss.ndim:
                found = f"shape {tuple(loss.shape)}" if isinstance(loss, Tensor) else repr(loss)
                raise ValueError(f"The attached module {self.name!r} must return scalar tensors, but returned {found}.")
        return losses
