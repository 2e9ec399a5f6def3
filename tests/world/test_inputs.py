import math

import pytest
import torch

from sb3_dreamer.nn.layers import Style
from sb3_dreamer.settings import PolicySettings
from sb3_dreamer.world.decoder import Decoder
from sb3_dreamer.world.inputs import Inputs
from sb3_dreamer.world.specs import ActionSpec, ObservationSpec, Sizes


def seen(x, spec):
    return Inputs({"x": spec}, standardize=False)({"x": x})["x"]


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


@pytest.mark.parametrize("network", ["conv", "patch"])
def test_a_blank_decoder_has_the_errors_of_guessing(network):
    specs = {
        "grid": ObservationSpec("symbols", (2, 3), classes=5),
        "image": ObservationSpec("image", (20, 35, 2), bounds=(0, 255)),
        "vector": ObservationSpec("vector", (4,)),
    }
    decoder = Decoder(
        Sizes(specs, ActionSpec(1), 0, 8, 4, 8, Style()), PolicySettings(units=8, image_network=network, image_depth=2)
    )
    for parameter in decoder.parameters():
        parameter.detach().zero_()
    observation = {"grid": torch.ones(1, 2, 3), "image": torch.zeros(1, 20, 35, 2), "vector": torch.ones(1, 4)}
    errors = {key: x.item() for key, x in decoder.errors(torch.randn(1, 12), Inputs(specs, False)(observation)).items()}
    assert errors == pytest.approx({"grid": 6 * math.log(5), "image": 20 * 35 * 2 / 4, "vector": 4 * math.log(2) ** 2})
