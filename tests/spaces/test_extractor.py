"""SB3's features extractors as the encoder."""

import io
import sys
import threading

import numpy as np
import pytest
import torch
from gymnasium import spaces
from stable_baselines3 import DQN
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor, CombinedExtractor, FlattenExtractor, NatureCNN
from torch import nn

from sb3_dreamer import Dreamer, DreamerPolicy, cli
from sb3_dreamer.world.model import REPRESENTATIONS
from tests.support import Samples, changed, tiny, training_state

FRAME = spaces.Box(0, 255, (36, 40, 3), np.uint8)
MIXED = spaces.Dict(
    {
        "frame": FRAME,
        "wide": spaces.Box(-9, 9, (2, 2), np.float64),
        "few": spaces.Box(-2, 3, (2,), np.int64),
        "one": spaces.Discrete(3),
        "many": spaces.MultiDiscrete([2, 4]),
        "bits": spaces.MultiBinary(3),
    }
)


class Noisy(BaseFeaturesExtractor):
    def __init__(self, space, frozen=False, activation=nn.Tanh):
        super().__init__(space, 5)
        layers = nn.Flatten(), nn.Linear(spaces.flatdim(space), 5), nn.BatchNorm1d(5), nn.Dropout(0.5), activation()
        self.layers, self.unused = nn.Sequential(*layers), nn.Linear(1, 1)
        self.requires_grad_(not frozen)

    def forward(self, observations):
        return self.layers(observations)


def with_extractor(kind, space=None, options=None, **arguments):
    policy = {"features_extractor_class": kind, "features_extractor_kwargs": options or {}}
    return tiny(Samples(space), **arguments | {"policy_kwargs": policy | arguments.get("policy_kwargs", {})})


def state_of(model, space=None):
    observation = Samples(space).reset(seed=0)[0]
    return np.concatenate(model.predict(observation, episode_start=True, deterministic=True)[1], -1)


@pytest.mark.parametrize(
    ("kind", "space", "scaled"),
    [
        (CombinedExtractor, MIXED, True),
        (NatureCNN, FRAME, True),
        (FlattenExtractor, FRAME, False),
        (FlattenExtractor, spaces.Box(0, 255, (2, 9, 8), np.uint8), True),
        (FlattenExtractor, spaces.Discrete(4), True),
    ],
)
def test_an_extractor_gives_what_it_gives_in_sb3(kind, space, scaled):
    options = {"features_extractor_class": kind, "normalize_images": scaled}
    name = "MultiInputPolicy" if space is MIXED else "MlpPolicy"
    theirs = DQN(name, Samples(space), buffer_size=1, policy_kwargs=options | {"net_arch": []}, device="cpu").q_net
    policy = tiny(Samples(space), policy_kwargs=options).policy
    ours, observation = policy.agent.world.encoder, space.sample()
    ours.extractor.load_state_dict(theirs.features_extractor.state_dict())
    expected = theirs.extract_features(theirs.obs_to_tensor(observation)[0], theirs.features_extractor)
    stored = policy.observation_codec.encode(observation)[0]
    torch.testing.assert_close(ours({key: torch.from_numpy(x) for key, x in stored.items()}), expected)


@pytest.mark.parametrize("representation", REPRESENTATIONS)
def test_it_trains_under_every_representation(representation):
    model = with_extractor(Noisy, spaces.Box(0, 255, (16, 16, 1), np.uint8), representation=representation)
    before = training_state(model)
    moved = {key.partition("extractor.")[2] for _, key in changed(before, training_state(model.learn(20)))}
    assert {"layers.1.weight", "layers.2.running_mean"} <= moved


@pytest.mark.parametrize("by_itself", [True, False])
def test_a_frozen_one_keeps_its_weights_and_statistics(by_itself):
    model = with_extractor(Noisy, options={"frozen": by_itself})
    if not by_itself:
        model.freeze("posterior")
    before = training_state(model)
    moved = changed(before, training_state(model.learn(20)))
    assert moved
    assert not [key for _, key in moved if "extractor" in key]


@pytest.mark.parametrize("kind", [Noisy, f"{__name__}.Noisy"])
def test_an_imported_class_loads_without_a_pickle_and_acts_without_dropout(kind):
    model = with_extractor(kind, options={"activation": nn.ELU}).learn(16)
    model.save(whole := io.BytesIO(), include=["replay_buffer"])
    model.policy.save(policy := io.BytesIO())
    for loaded in (DreamerPolicy.load(policy), Dreamer.load(whole, Samples())):
        np.testing.assert_array_equal(state_of(loaded), state_of(model))
    assert loaded.learn(8, reset_num_timesteps=False)._n_updates == model._n_updates + 2


def test_any_other_class_needs_trust_or_a_replacement():
    class Local(Noisy):
        pass

    model = with_extractor(Local)
    model.save(file := io.BytesIO())
    with pytest.raises(ValueError, match="allow_pickle=True"):
        Dreamer.load(file)
    for options in ({"allow_pickle": True}, {"custom_objects": {"policy_kwargs": {"features_extractor_class": Local}}}):
        np.testing.assert_array_equal(state_of(Dreamer.load(file, **options)), state_of(model))


def test_a_run_from_yaml_resumes_but_its_file_alone_imports_nothing(tmp_path, monkeypatch):
    (tmp_path / "my_parts.py").write_text(f"from sb3_dreamer import Sampler\nfrom {__name__} import Noisy\n")
    (tmp_path / "config.yml").write_text(
        "Pendulum-v1:\n  learning_starts: 16\n  replay_buffer_kwargs: {sampler_class: my_parts.Sampler}\n"
        "  policy_kwargs: {features_extractor_class: my_parts.Noisy, features_extractor_kwargs: {frozen: true}}\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    words = ["train", "--env=Pendulum-v1", "--config=config.yml", "--run-dir=run", "--eval-episodes=0", "--quiet"]
    for steps in (10, 20):
        cli.main([*words, "--videos=none", f"--steps={steps}"])
        del sys.modules["my_parts"]
    with pytest.raises(ValueError, match="importing a module can run any code"):
        Dreamer.load("run/model.zip")
    assert "my_parts" not in sys.modules
    model = Dreamer.load("run/model.zip", allow_pickle=True)
    assert (model.num_timesteps, model.sizes.embed) == (20, 5)
    del sys.modules["my_parts"]


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "space"), [(Noisy, spaces.Box(-1, 1, (2,))), (CombinedExtractor, MIXED)])
def test_it_is_exported(tmp_path, kind, space):
    model = with_extractor(kind, space)
    model.export(tmp_path / "policy.pt2")
    observation, expected = Samples(space).reset(seed=0)[0], state_of(model, space)
    parts = [observation[key] for key in model.sizes.observations] if space is MIXED else [observation]
    inputs = *(torch.as_tensor(x)[None] for x in parts), torch.zeros(expected.shape), torch.ones(1, dtype=torch.bool)
    np.testing.assert_allclose(torch.export.load(tmp_path / "policy.pt2").module()(*inputs)[1], expected, atol=1e-5)


class Miscounted(FlattenExtractor):
    features_dim = 7


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features_extractor_class": Miscounted}, r"features_dim=7, .* gives shape \(2, 2\)"),
        ({"features_extractor_class": nn.Linear}, "must be a subclass of BaseFeaturesExtractor"),
        ({"features_extractor_class": "tests.support.Absent"}, "cannot be imported"),
        ({"features_extractor_kwargs": {"frozen": True}}, "would be ignored without"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        tiny(Samples(), policy_kwargs=options)


def test_options_without_a_class_go_to_the_extractor_that_sb3_would_use():
    image = spaces.Box(0, 255, (36, 36, 1), np.uint8)
    alone = tiny(Samples(image), policy_kwargs={"features_extractor_kwargs": {"features_dim": 5}})
    both = Samples(spaces.Dict(image=image, vector=spaces.Box(0, 1, (2,))))
    beside = tiny(both, policy_kwargs={"features_extractor_kwargs": {"cnn_output_dim": 5}, "optimizer_kwargs": None})
    assert (alone.sizes.embed, beside.sizes.embed) == (5, 7)


def test_dropout_draws_anew_in_each_update_and_the_same_after_loading_and_leaves_the_users_generator():
    model, masks = with_extractor(Noisy).learn(16), []
    model.save(file := io.BytesIO(), include=["replay_buffer"])
    loaded, before = Dreamer.load(file), torch.get_rng_state()
    dropout = model.policy.agent.world.encoder.extractor.layers[3]
    dropout.register_forward_hook(lambda _, __, output: masks.append(output == 0))
    model.train(2)
    assert torch.equal(torch.get_rng_state(), before)
    torch.manual_seed(1)
    loaded.train(1)
    loaded.train(1)
    assert not changed(training_state(loaded), training_state(model))
    assert not torch.equal(*masks)


def test_a_layer_keeps_the_mode_that_the_user_gave_it():
    model = with_extractor(Noisy)
    extractor = model.policy.agent.world.encoder.extractor
    extractor.layers[2].eval()
    modes, before = [layer.training for layer in extractor.modules()], training_state(model)
    model.policy.set_training_mode(True)
    moved = {key for _, key in changed(before, training_state(model.learn(21))) if "world.encoder.extractor" in key}
    state_of(model)
    assert [layer.training for layer in extractor.modules()] == modes
    assert {key.rpartition(".")[2] for key in moved} == {"weight", "bias"}


def test_acting_in_another_thread_does_not_change_the_mode_of_an_update():
    class Interrupted(Noisy):
        def forward(self, observations):
            if torch.is_grad_enabled():
                acting.start()
                acting.join(0.2)
            modes.append((self.training, torch.is_grad_enabled()))
            return super().forward(observations)

    modes, acting = [], threading.Thread(target=lambda: model.predict(np.zeros(2), episode_start=True))
    model = with_extractor(Interrupted, train_ratio=0).learn(8)
    model.train(1)
    acting.join()
    assert set(modes) == {(True, True), (False, False)}
