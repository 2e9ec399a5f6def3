"""The optimisers of all networks, and which of their parameters are frozen."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager

import torch
from torch import Tensor, nn

from sb3_dreamer.agent import Agent, UpdateSpec
from sb3_dreamer.behavior.actor import Actor
from sb3_dreamer.behavior.critic import Critic
from sb3_dreamer.behavior.data_policy import DataPolicy
from sb3_dreamer.config.model import Part
from sb3_dreamer.config.schema import Network
from sb3_dreamer.config.validation import checked
from sb3_dreamer.exploration import Explorer
from sb3_dreamer.nn.layers import Precision
from sb3_dreamer.nn.optimizer import Optimizer

WORLD = frozenset({"posterior", "prior", "decoder", "heads"})
_KINDS: dict[type, Network] = {Actor: "actor", Critic: "critic", DataPolicy: "critic", Explorer: "explorer"}
_REQUIRES_GRAD = "requires_grad."


def expand_parts(parts: Iterable[str]) -> frozenset[str]:
    """Checked names of parts, with "world" as those that it stands for."""
    names = frozenset(checked(part, Part, "A part") for part in parts)
    return names - {"world"} | WORLD if "world" in names else names


class Optimizers(Mapping[str, Optimizer]):
    """One for each network, by name. A parameter trains if it requires a gradient, which its user may change."""

    def __init__(self, agent: Agent, precision: Precision) -> None:
        self.agent, self.precision = agent, precision
        self._optimizers: dict[str, Optimizer] = {}
        self._networks: dict[str, nn.Module] = {}
        self._kinds: dict[str, Network] = {}
        self._parameters: dict[str, Tensor] = {}
        self._as_built: dict[str, bool] = {}
        self._inner = agent.self_trained()
        for name, network in (self._inner | agent.groups(UpdateSpec(explore=True, offline=True))).items():
            self.add(name, network)
        self.parameter_count = sum(p.numel() for p in self._parameters.values() if p.requires_grad)
        self.frozen: frozenset[str] = frozenset()
        self._held: set[str] = set()
        """The parameters that require no gradient only because their part is frozen."""
        self.freeze(agent.settings.model_kwargs.frozen)
        self.set_learning_rate(agent.settings.learning_rate)

    def __getitem__(self, name: str) -> Optimizer:
        return self._optimizers[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._optimizers)

    def __len__(self) -> int:
        return len(self._optimizers)

    # A captured pass is looked up by the method that it calls, and so by this object.
    __eq__, __hash__ = object.__eq__, object.__hash__

    def add(self, name: str, network: nn.Module) -> None:
        target = network.slow if isinstance(network, Actor | Critic) else None
        taken = {*self._parameters.values(), *(target.parameters() if target else ())}
        if parameters := {key: p for key, p in network.named_parameters() if p not in taken}:
            self._kinds[name] = next((kind for base, kind in _KINDS.items() if isinstance(network, base)), "model")
            settings = self.agent.settings.optimizer(self._kinds[name])
            self._optimizers[name], self._networks[name] = Optimizer(parameters, settings, self.precision), network
            self._parameters |= {f"{name}.{key}": p for key, p in parameters.items()}
            self._as_built |= {f"{name}.{key}": p.requires_grad for key, p in parameters.items()}

    @property
    def steps(self) -> int:
        """The updates that the longest-trained network has had."""
        return max(int(optimizer.steps) for name, optimizer in self.items() if name not in self._inner)

    def stepping(self, spec: UpdateSpec) -> tuple[str, ...]:
        """The optimisers that step at the end of an update."""
        attached = [] if spec.adapting else [name for name in self if name.startswith("attached_")]
        return tuple(name for name in (*self.agent.groups(spec), *attached) if name in self._optimizers)

    def actors_and_critics(self, spec: UpdateSpec) -> tuple[str, ...]:
        """Those of them that learn in imagination."""
        return tuple(name for name in self.stepping(spec) if isinstance(self._networks[name], Actor | Critic))

    def set_learning_rate(self, rate: float) -> None:
        s = self.agent.settings.actor_critic_kwargs
        ratios = {"model": 1.0, "actor": s.actor_rate, "critic": s.critic_rate, "explorer": s.explorer_rate}
        for name, kind in self._kinds.items():
            self[name].learning_rate.fill_(rate * ratios[kind])

    def backward(self, loss: Tensor, names: tuple[str, ...]) -> dict[str, Tensor]:
        """Leaves the gradients of the loss in these optimisers, and returns their norms as metrics."""
        for name in names:
            self[name].zero_grad()
        if (parameters := [p for name in names for p in self[name].moving]) and loss.requires_grad:
            loss.backward(inputs=parameters)
        return {f"{name}_grad_norm": self[name].take_gradients() for name in names}

    def step(self, names: tuple[str, ...]) -> None:
        """Takes the steps that were prepared. Target networks and the world model's weight decay follow."""
        for name in names:
            optimizer, network = self[name], self._networks[name]
            optimizer.step()
            if isinstance(network, Actor | Critic) and network.slow is not None:
                network.slow.follow(network.online, optimizer.steps)
        if "world" in names:
            self.agent.world.regularize(self["world"].learning_rate)

    def maintain(self, updates: int, spec: UpdateSpec) -> None:
        for name in (*self.stepping(spec._replace(task=True)), *(self._inner if spec.world else ())):
            self[name].maintain(updates)

    # Freezing

    def freeze(self, parts: Iterable[str]) -> None:
        """From now on exactly these parts are frozen. A part that thaws gets back the flags that its layers had."""
        frozen, modules = expand_parts(parts), self.agent.parts()
        for part in frozen ^ self.frozen:
            own = {p for module in modules[part] for p in module.parameters()}
            for key, parameter in self._parameters.items():
                if parameter in own and part in frozen and parameter.requires_grad:
                    self._held.add(key)
                    parameter.requires_grad_(False)
                elif parameter in own and part not in frozen and key in self._held:
                    self._held.remove(key)
                    parameter.requires_grad_(True)
        self.frozen = frozen

    def follow_freezing(self) -> bool:
        """Returns whether a parameter was frozen or thawed since the last call."""
        changed = [optimizer.follow_freezing() for optimizer in self.values()]
        return any(changed)

    @contextmanager
    def keeping_requires_grad(self) -> Iterator[None]:
        """Losses freeze networks for a while. If Ctrl-C or an error cuts that short, the flags are put back."""
        flags = [p.requires_grad for p in self._parameters.values()]
        try:
            yield
        except BaseException:
            for parameter, flag in zip(self._parameters.values(), flags, strict=True):
                parameter.requires_grad = flag
            raise

    # Saving

    def state_dict(self) -> dict[str, Tensor]:
        """The moments. The tensors are live: copying into them loads."""
        return {f"{name}.{key}": x for name, optimizer in self.items() for key, x in optimizer.state_dict().items()}

    def freezing_state(self) -> dict[str, Tensor]:
        """The flag of each parameter that its user has frozen or thawed."""
        flags = {key: p.requires_grad or key in self._held for key, p in self._parameters.items()}
        return {_REQUIRES_GRAD + key: torch.tensor(x) for key, x in flags.items() if x != self._as_built[key]}

    def load_freezing(self, state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Takes the flags of `freezing_state` out of a state, and makes room for the moments that are in it."""
        parts = self.frozen
        self.freeze(())
        for key, parameter in self._parameters.items():
            parameter.requires_grad_(bool(state.get(_REQUIRES_GRAD + key, parameter.requires_grad)))
        self.freeze(parts)
        for name, optimizer in self.items():
            optimizer.make_room_for(key.removeprefix(f"{name}.") for key in state if key.startswith(f"{name}."))
        # A parameter that was built frozen has moments only once it has trained.
        optional = {key for key, requires_grad in self._as_built.items() if not requires_grad}
        own = {f"{name}.{key}": (name, key, x) for name in self for key, x in self[name].state_dict().items()}
        fresh = {full: x for full, (name, key, x) in own.items() if f"{name}.{key.partition('.')[2]}" in optional}
        return fresh | {key: x for key, x in state.items() if not key.startswith(_REQUIRES_GRAD)}
