"""The losses of the recipes before V3, slowly: one step at a time, with `torch.distributions` and `torch.nn`.

It borrows an agent's weights and its random draws, and none of its code. Its numbers are the papers', not the presets'.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import distributions as D


class Recipe(NamedTuple):
    latent: str
    cell: str
    kl: tuple[float, float]
    """The weights of the terms that move the prior and the posterior."""
    free: float
    actor: str
    returns: str
    gradient: str
    entropy: float = 0
    continue_scale: float = 0
    reward_scale: float = 1
    tanh_reward: bool = False
    genrl: bool = False
    minatar: bool = False


V1 = Recipe("normal", "gru", (1, 1), 3, "tanh", "v1", "dynamics")
V2 = Recipe("categorical", "normed", (0.8, 0.2), 0, "truncated", "v2", "reinforce", 2e-3, 1, tanh_reward=True)
# By preset, and by whether the actions are continuous.
RECIPES = {
    ("v1", True): V1,
    ("v1", False): V1._replace(continue_scale=10),
    ("empowerment", True): V1._replace(kl=(0.8, 0.2), reward_scale=2),
    ("v2", False): V2,
    ("v2", True): V2._replace(free=1, gradient="dynamics", entropy=1e-4, continue_scale=0, tanh_reward=False),
    ("genrl", True): Recipe("categorical", "normed", (0.51, 0.09), 1, "bounded", "v2", "dynamics", 3e-4, genrl=True),
    ("minatar", False): Recipe("categorical", "gru", (0.08, 0.02), 0, "", "v3", "reinforce", 2e-3, 1, minatar=True),
}
GAMMA, LAMBDA, BINS = 0.99, 0.95, torch.linspace(-20, 20, 255)


def symlog(x):
    return x.sign() * x.abs().log1p()


def symexp(x):
    return x.sign() * x.abs().expm1()


class Plain:
    def __init__(self, agent, recipe, continuous, draws):
        self.weights, self.r, self.continuous, self.draws = dict(agent.named_parameters()), recipe, continuous, draws
        self.deter, self.classes = agent.sizes.deter, agent.settings.model_kwargs.classes
        self.horizon, self.fixed = agent.settings.horizon, ()

    # Networks

    def w(self, name):
        return self.weights[name].detach() if name.startswith(self.fixed) else self.weights[name]

    def linear(self, name, x):
        return x @ self.w(f"{name}.weight") + self.w(f"{name}.bias")

    def act(self, name, x, image=False):
        if self.r.genrl:
            return F.silu(F.layer_norm(x, x.shape[-1:], self.w(f"{name}.gain"), self.w(f"{name}.shift"), 1e-3))
        return F.relu(x) if image and self.r.returns == "v1" else F.elu(x)

    def mlp(self, name, x):
        for i in range(9):
            if f"{name}.{i}.linear.weight" in self.weights:
                x = self.act(f"{name}.{i}.norm", self.linear(f"{name}.{i}.linear", x))
        return self.linear(f"{name}.output", x) if f"{name}.output.weight" in self.weights else x

    def convolutions(self, name, x, function):
        for i in range(9):
            if f"{name}.{i}.weight" in self.weights:
                weight, bias = self.w(f"{name}.{i}.weight"), self.w(f"{name}.{i}.bias")
                x = function(x.permute(0, 3, 1, 2), weight, bias, 1 if self.r.minatar else 2).permute(0, 2, 3, 1)
                if function is F.conv2d or f"{name}.{i + 2}.weight" in self.weights:
                    x = self.act(f"{name}.{i + 1}", x, image=True)
        return x

    def cell(self, h, z, action):
        name = "world.rssm.cell"
        x = self.mlp(f"{name}.input", torch.cat([z, action], -1))
        if self.r.cell == "gru":
            weights = (self.w(f"{name}.from_{part}.weight").T for part in ("input", "deter"))
            return torch.gru_cell(x, h, *weights, *(self.w(f"{name}.from_{part}.bias") for part in ("input", "deter")))
        gates = self.linear(f"{name}.gates", torch.cat([x, h], -1))
        gates = F.layer_norm(gates, gates.shape[-1:], self.w(f"{name}.norm.weight"), self.w(f"{name}.norm.bias"), 1e-3)
        reset, candidate, update = gates.chunk(3, -1)
        update = torch.sigmoid(update - 1)
        return update * torch.tanh(torch.sigmoid(reset) * candidate) + (1 - update) * h

    # Distributions

    def latent(self, raw):
        if self.r.latent == "normal":
            mean, spread = raw.chunk(2, -1)
            return D.Independent(D.Normal(mean, F.softplus(spread) + 0.1), 1)
        probs = raw.unflatten(-1, (self.classes, -1)).transpose(-1, -2).softmax(-1)
        return D.Independent(D.Categorical(0.99 * probs + 0.01 / self.classes if self.r.genrl else probs), 1)

    def sample(self, raw, draw):
        latent = self.latent(raw).base_dist
        if self.r.latent == "normal":
            return latent.loc + latent.scale * draw
        return self.choose(latent.probs, draw).transpose(-1, -2).flatten(-2)

    @staticmethod
    def choose(probs, uniform):
        index = torch.searchsorted(probs.detach().cumsum(-1).contiguous(), uniform[..., None].contiguous())[..., 0]
        return F.one_hot(index, probs.shape[-1]) + probs - probs.detach()

    def scalar(self, name, feature):
        raw = self.mlp(name, feature)
        return symexp(raw.softmax(-1) @ BINS) if self.r.genrl else raw[..., 0]

    def scalar_error(self, name, feature, target):
        raw = self.mlp(name, feature)
        if not self.r.genrl:
            return 0.5 * (raw[..., 0] - target) ** 2
        two_hot = (1 - (symlog(target)[..., None] - BINS).abs() / (BINS[1] - BINS[0])).clamp(min=0)
        return -(two_hot * raw.log_softmax(-1)).sum(-1)

    def policy(self, feature, draw):
        """An action, its log-probability and the entropy."""
        hidden = self.mlp("actor.online.mlp", feature.detach())
        if not self.continuous:
            choice = D.Categorical(logits=self.linear("actor.online.logits.0", hidden))
            action = self.choose(choice.probs, draw[:, 0])
            return action, choice.log_prob(action.argmax(-1)), choice.entropy()
        m, x = (self.linear(f"actor.online.continuous.{part}", hidden) for part in ("mean", "std"))
        if self.r.actor == "tanh":
            return torch.tanh(5 * torch.tanh(m / 5) + (F.softplus(x + math.log(math.e**5 - 1)) + 1e-4) * draw), 0, 0
        if self.r.actor == "bounded":
            normal = D.Normal(torch.tanh(m), 0.1 + 0.9 * torch.sigmoid(x + 2))
            action = normal.loc + normal.scale * draw
            return action / action.detach().abs().clamp(min=1), 0, normal.entropy().sum(-1)
        normal = D.Normal(torch.tanh(m), 2 * torch.sigmoid(x / 2) + 0.1)
        low, high = normal.cdf(-torch.ones(())), normal.cdf(torch.ones(()))
        log_density = normal.log_prob((torch.arange(400.0)[:, None, None] + 0.5) / 200 - 1) - (high - low).log()
        entropy = -(log_density.exp() * log_density).sum((0, -1)) / 200
        return normal.icdf(low + (high - low) * D.Normal(0, 1).cdf(draw)), 0, entropy

    # Losses

    def observe(self, batch, image):
        noise, states, pairs = next(self.draws), [], []
        state = torch.zeros_like(batch.start)
        for t in range(len(noise)):
            keep = ~batch.is_first[t, :, None]
            h = self.cell(
                (state * keep)[:, : self.deter], (state * keep)[:, self.deter :], batch.previous_action[t] * keep
            )
            seen = self.convolutions("world.encoder.images.0.layers", image[t], F.conv2d).flatten(1)
            embed = torch.cat([self.mlp("world.encoder.mlp", batch.observation["x"][t]), seen], -1)
            hidden = self.linear("world.rssm.posterior_input", embed if self.r.genrl else torch.cat([h, embed], -1))
            posterior = self.mlp("world.rssm.posterior", self.act("world.rssm.posterior_norm", hidden))
            states.append(state := torch.cat([h, self.sample(posterior, noise[t])], -1))
            pairs.append((posterior, self.mlp("world.rssm.priors.0", h)))
        return torch.stack(states), *map(torch.stack, zip(*pairs, strict=True))

    def model_losses(self, batch):
        r, name = self.r, "world.representation.decoder"
        image = batch.observation["image"] / (1 if r.minatar else 255) - 0.5
        feature, q, p = self.observe(batch, image)
        read, image, x = feature.flatten(0, 1), image.flatten(0, 1), batch.observation["x"].flatten(0, 1)
        read = read[:, self.deter :] if r.genrl else read
        drawn, side = self.linear(f"{name}.images.0.from_feature", read), 4 if r.minatar else 1
        drawn = F.elu(drawn) if r.minatar else drawn
        drawn = self.convolutions(f"{name}.images.0.layers", drawn.view(len(read), side, side, -1), F.conv_transpose2d)
        guess = self.linear(f"{name}.outputs.0", self.mlp(f"{name}.mlp", read))
        if r.minatar:
            alive, (mean, spread) = ~batch.is_terminal.flatten(), guess.chunk(2, -1)
            image_error = -D.Bernoulli(logits=drawn).log_prob(image + 0.5).sum((1, 2, 3)) * alive
            x_error = (-D.Normal(mean, F.softplus(spread)).log_prob(x) - 0.5 * math.log(2 * math.pi)).sum(1) * alive
        else:
            image_error = (1 if r.genrl else 0.5) * ((drawn - image) ** 2).sum((1, 2, 3))
            x_error = 0.5 * ((guess - x) ** 2).sum(1)
        reward = torch.tanh(batch.reward) if r.tanh_reward else batch.reward
        losses = {"decode_image": image_error.mean(), "decode_x": x_error.mean()}
        losses["reward"] = r.reward_scale * self.scalar_error("world.reward_head", feature, reward).mean()
        if r.continue_scale:
            label = (1 if r.minatar else GAMMA) * (1 - batch.is_terminal.float())
            logit = self.mlp("world.continue_head", feature)[..., 0]
            losses["continue"] = r.continue_scale * (F.softplus(logit) - label * logit).mean()
        for key, weight, pair in zip(("prior", "posterior"), r.kl, ((q.detach(), p), (q, p.detach())), strict=True):
            kl = D.kl_divergence(*map(self.latent, pair))
            losses[key] = weight * (kl.clamp(min=r.free).mean() if r.genrl else kl.mean().clamp(min=r.free))
        if r.minatar:
            losses["posterior_entropy"] = -0.01 * self.latent(q).entropy().mean()
        return losses, feature.detach().flatten(0, 1)

    def behavior_losses(self, start, terminal):
        r, horizon, self.fixed = self.r, self.horizon, ("world", "critic")
        action_noise, latent_noise = torch.cat([next(self.draws), next(self.draws)], -1), next(self.draws)
        s, log_probs, entropies = [start], [], []
        for t in range(horizon):
            action, log_prob, entropy = self.policy(s[t], action_noise[t])
            action = action if r.gradient == "dynamics" else action.detach()
            h = self.cell(s[t][:, : self.deter], s[t][:, self.deter :], action)
            s.append(torch.cat([h, self.sample(self.mlp("world.rssm.priors.0", h), latent_noise[t])], -1))
            log_probs.append(log_prob)
            entropies.append(entropy)
        reward = [self.scalar("world.reward_head", x) for x in s]
        value = [self.scalar("critic.online" if r.returns == "v1" else "critic.slow.network", x) for x in s]
        c = [torch.full((len(start),), GAMMA) for _ in s]
        if r.continue_scale:
            c = [(GAMMA if r.minatar else 1) * torch.sigmoid(self.mlp("world.continue_head", x)[:, 0]) for x in s]
        if r.returns == "v2":
            c[0] = GAMMA * (1 - terminal.float())
        # V3 counts the reward of the next state, and the others that of the state itself.
        returns, shift = {horizon: value[horizon]}, int(r.returns == "v3")
        for t in reversed(range(horizon)):
            returns[t] = reward[t + shift] + c[t + shift] * ((1 - LAMBDA) * value[t + 1] + LAMBDA * returns[t + 1])

        first = int(r.returns == "v1")
        alive = 1 - terminal.float() if first else torch.ones(len(start))
        weight = {t: math.prod(c[first : t + shift], start=alive).detach() for t in range(first, horizon)}
        actor = []
        for t in range(horizon - 1 + shift):
            advantage = returns[t + 1 - shift] - value[t].detach()
            objective = advantage if r.gradient == "dynamics" else log_probs[t] * advantage.detach()
            actor.append(-weight[t + first] * (objective / self.scale(returns) + r.entropy * entropies[t]))
        self.fixed = ()
        critic = [w * self.scalar_error("critic.online", s[t].detach(), returns[t].detach()) for t, w in weight.items()]
        return {"actor": torch.stack(actor).mean(), "critic": torch.stack(critic).mean()}

    def scale(self, returns):
        """After one update from moving averages of 0 and 7."""
        if not self.r.genrl:
            return 1
        low, high = torch.stack([returns[t] for t in range(self.horizon)]).detach().quantile(torch.tensor([0.05, 0.95]))
        return 0.99 * 7 + 0.01 * (high - low)

    def losses(self, batch):
        losses, start = self.model_losses(batch)
        return losses | self.behavior_losses(start, batch.is_terminal.flatten())
