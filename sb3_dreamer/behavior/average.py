"""An EMA of the weights of the world model and the actor."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from sb3_dreamer.behavior.actor import Actor
from sb3_dreamer.nn.outputs import Output
from sb3_dreamer.nn.runtime import SelfTrained
from sb3_dreamer.world.model import WorldModel

# A young model improves quickly, so the average spans no more than this share of its updates.
_SHARE = 0.1


class Average(nn.Module):
    """At a high learning rate the weights jitter around good ones. Their average is nearer to those than they are.

    Buffers, such as running statistics, are copied and not averaged. Only an `Output`'s scales are, because
    weights fit the scales of their time. If anything but an update changes a trained weight, the average starts again.
    """

    count: Tensor
    checksum: Tensor
    """Of the trained weights, as the last update left them."""

    def __init__(self, world: WorldModel, actor: Actor, updates: int) -> None:
        super().__init__()
        self.world, self.actor = copy.deepcopy(world), copy.deepcopy(actor)
        self.requires_grad_(False)
        self.updates, self._marks = updates, list[tuple[int, int]]()
        self._pairs = {
            name: list(zip(own.modules(), trained.modules(), strict=True))
            for name, own, trained in (("world", self.world, world), ("actor", self.actor, actor))
        }
        # A self-trained module also moves in an update that is abandoned, and gives no answers.
        inner = {part for module in world.modules() if isinstance(module, SelfTrained) for part in module.modules()}
        watched = (trained for pairs in self._pairs.values() for _, trained in pairs if trained not in inner)
        self._tables = [module._parameters for module in watched if module._parameters]
        self.register_buffer("count", torch.zeros(()))
        self.register_buffer("checksum", self._checksum())

    @torch.no_grad()
    def follow(self, with_world: bool) -> None:
        """One step towards the trained actor and, if it has trained, the world model."""
        self.count += 1
        rate = 1 / (_SHARE * self.count).clamp(1, self.updates)
        self._move(["world", "actor"] if with_world else ["actor"], rate)

    @torch.no_grad()
    def note_edits(self) -> None:
        """Before an update of the world model. If the weights were edited, its `follow` starts again from them."""
        self.count *= (self.checksum == self._checksum()).all()

    @torch.no_grad()
    def follow_edits(self, thorough: bool = True) -> None:
        """Starts again now, if they were edited. Only a `thorough` check is sure to see an edit through `.data`."""
        marks = [(weight._version, weight.data_ptr()) for weight in self._trained_weights()]
        if (thorough or marks != self._marks) and self.checksum.tolist() != self._checksum().tolist():
            self.count.zero_()
            self._move(["world", "actor"], 1.0)
        self._marks[:] = marks

    def _move(self, networks: list[str], rate: Tensor | float) -> None:
        for own, trained in (pair for name in networks for pair in self._pairs[name]):
            for key, mean in own._parameters.items():
                if mean is not None:
                    mean.lerp_(getattr(trained, key), rate.to(mean.dtype) if isinstance(rate, Tensor) else rate)
            rates = trained.ema_rates(rate) if isinstance(trained, Output) else {}
            for key, buffer in own._buffers.items():
                if buffer is not None and key in rates:
                    buffer.lerp_(getattr(trained, key), rates[key])
                elif buffer is not None:
                    buffer.copy_(getattr(trained, key))
        self.checksum.copy_(self._checksum())

    def _trained_weights(self) -> list[Tensor]:
        return [weight for table in self._tables for weight in table.values() if weight is not None]

    def _checksum(self) -> Tensor:
        """Sums of the weights' bits. The second one changes if entries swap places."""
        flat = [weight.detach().flatten() for weight in self._trained_weights()]
        parts = torch.cat(flat), torch.cat([x[::7] for x in flat])
        return torch.stack([x.float().view(torch.int32).sum() for x in parts])

    def _save_to_state_dict(self, *arguments: Any, **options: Any) -> None:
        self.follow_edits()
        super()._save_to_state_dict(*arguments, **options)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *arguments: Any, **options: Any) -> None:
        """An average whose checksum is 0 belongs to the trained weights, which are loaded by now."""
        if (given := state_dict.get(f"{prefix}checksum")) is not None and not given.any():
            state_dict[f"{prefix}checksum"] = self._checksum()
        super()._load_from_state_dict(state_dict, prefix, *arguments, **options)
