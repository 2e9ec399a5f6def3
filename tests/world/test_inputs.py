import math

import pytest
import torch

from sb3_dreamer.config import PolicySettings, Settings
from sb3_dreamer.nn.layers import Style
from sb3_dreamer.world.decoder import Decoder
from sb3_dreamer.world.encoder import Encoder
from sb3_dreamer.world.inputs import Inputs
from sb3_dreamer.world.specs import ActionSpec, ObservationSpec, Sizes


def seen(x, spec):
    return Inputs({"x": spec}, PolicySettings())({"x": x})["x"]


@pytest.mark.parametrize(("classes", "elements"), [(2, 1), (500, 1), (256, 147), (257, 20), (4096, 32), (5000, 1)])
def test_every_symbol_has_a_code_of_its_own(classes, elements):
    x = torch.zeros(classes, elements, dtype=torch.int32)
    x[:, -1] = torch.arange(classes)
    codes = seen(x, ObservationSpec("symbols", (elements,), classes))
    assert len(codes.unique(dim=0)) == classes
    assert codes.unique().tolist() == [0, 1]


@pytest.mark.parametrize(("order", "axis"), [("hwsc", 0), ("shwc", 1), ("schw", 2)])
def test_every_axis_order_gives_the_same_picture(order, axis):
    frames = torch.randint(256, (2, 6, 8, 4, 3), dtype=torch.uint8)
    x = torch.einsum(f"nhwsc->n{order}", frames)
    spec = ObservationSpec("image", tuple(x.shape[1:]), height_axis=axis, bounds=(0, 255))
    torch.testing.assert_close(seen(x, spec), frames.flatten(3) / 255 - 0.5)


@pytest.mark.parametrize("network", ["conv", "patch", "strided", "grid", "dense"])
def test_a_blank_decoder_has_the_errors_of_guessing(network):
    specs = {
        "grid": ObservationSpec("symbols", (2, 3), classes=5),
        "image": ObservationSpec("image", (20, 35, 2), bounds=(0, 255)),
        "vector": ObservationSpec("vector", (4,)),
    }
    policy = PolicySettings(units=8, image_network=network, image_depth=2)
    decoder = Decoder(Sizes(specs, ActionSpec(1), 0, 8, 4, 8, Style()), Settings(policy_kwargs=policy))
    for parameter in decoder.parameters():
        parameter.detach().zero_()
    observation = {"grid": torch.ones(1, 2, 3), "image": torch.zeros(1, 20, 35, 2), "vector": torch.ones(1, 4)}
    errors = {
        key: x.item() for key, x in decoder.errors(torch.randn(1, 12), Inputs(specs, policy)(observation)).items()
    }
    assert errors == pytest.approx({"grid": 6 * math.log(5), "image": 20 * 35 * 2 / 4, "vector": 4 * math.log(2) ** 2})


@pytest.mark.parametrize("standardize", [False, True])
@pytest.mark.parametrize(
    ("spec", "x"),
    [
        (ObservationSpec("vector", (2, 3)), 100 * torch.randn(9, 2, 3)),
        (ObservationSpec("symbols", (4,), 5), torch.randint(5, (9, 4))),
        (ObservationSpec("symbols", (3, 7), 300), torch.randint(300, (9, 3, 7))),
        (ObservationSpec("image", (2, 3, 5, 4), height_axis=2, bounds=(-1, 9)), 10 * torch.rand(9, 2, 3, 5, 4) - 1),
        (ObservationSpec("image", (5, 4)), 10 * torch.randn(9, 5, 4)),
    ],
)
def test_restoring_undoes_reading(spec, x, standardize):
    inputs = Inputs({"x": spec}, PolicySettings(standardize=standardize))
    inputs.adapt({"x": x})
    torch.testing.assert_close(inputs.restore("x", inputs({"x": x})["x"]), x.float(), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize(("side", "shrunk"), [(63, 63), (64, 32), (65, 33)])
def test_only_large_images_shrink_and_they_keep_their_means(side, shrunk):
    inputs = Inputs({"x": ObservationSpec("image", (side, side), bounds=(0, 1))}, PolicySettings(image_shrink=2))
    x = torch.rand(1, side, side)
    read, factor = inputs({"x": x})["x"], 1 + (shrunk < side)
    assert read.shape == (1, *inputs.specs["x"].shape) == (1, shrunk, shrunk, 1)
    restored = inputs.restore("x", read)
    assert restored.shape == x.shape
    assert restored[0, factor - 1, 0].item() == pytest.approx(x[0, :factor, :factor].mean().item(), abs=1e-6)


@pytest.mark.parametrize("varies", [True, False])
def test_one_moving_cell_of_a_grid_changes_the_encoders_input_as_much_as_a_whole_vector_would(varies):
    specs = {"grid": ObservationSpec("symbols", (400,), classes=2)}
    settings = PolicySettings(standardize_symbols=True, encoder_layers=0)
    inputs, encoder = Inputs(specs, settings), Encoder(specs, settings)
    grids = torch.eye(400)[:20].index_fill(1, torch.arange(200, 400), 1)
    encoder.adapt(inputs, {"grid": grids if varies else grids[:1]})
    codes = encoder(inputs({"grid": grids}))
    assert not codes.unflatten(1, (2, 400))[..., 20:].any()
    assert 1 < (codes[0] - codes[1]).square().mean() < 5
