import pytest
import torch
import torch.nn.functional as F

from sb3_dreamer.exploration.disagreement import Ensemble
from sb3_dreamer.nn import convolutions, layers
from sb3_dreamer.nn.scan import scan
from tests.support import runtime


@pytest.mark.parametrize(
    ("layer", "fan_in"),
    [
        (lambda: layers.Linear(300, 200), 300),
        (lambda: convolutions.Conv(16, 64, 5), 400),
        (lambda: layers.BlockLinear(512, 512, 8, shared=192), 512 + 8 * 192),
    ],
)
def test_weights_start_with_a_variance_of_one_over_the_fan_in(layer, fan_in):
    weight = layer().weight.detach() * fan_in**0.5
    assert float(weight.std()) == pytest.approx(1, rel=0.02)
    assert weight.abs().max() <= 2 * 1.1369


def test_block_linear_is_a_block_diagonal_matrix():
    layer, x, shared = layers.BlockLinear(6, 9, 3, shared=4), torch.randn(5, 6), torch.randn(5, 4)
    expected = x @ torch.block_diag(*layer.weight[:2].chunk(3, 1)) + shared @ layer.weight[2:]
    torch.testing.assert_close(layer(x, shared), expected)


def assert_same_function(fused, plain, *inputs):
    torch.testing.assert_close(fused, plain, atol=1e-5, rtol=1e-4)
    upstream = torch.randn_like(plain)
    gradients = [torch.autograd.grad(y, inputs, upstream, retain_graph=True) for y in (fused, plain)]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-4)


def test_upsample_conv_equals_doubling_then_convolving():
    layer, x = convolutions.UpsampleConv(3, 4), torch.randn(2, 5, 6, 3, requires_grad=True)
    doubled = F.interpolate(x.permute(0, 3, 1, 2), scale_factor=2)
    plain = F.conv2d(doubled, layer.weight, layer.bias, padding=2).permute(0, 2, 3, 1)
    assert_same_function(layer(x), plain, x, layer.weight, layer.bias)


def test_patches_hold_neighbouring_pixels_and_invert():
    x = torch.randn(2, 8, 12, 3)
    patches = convolutions.to_patches(x, 4)
    assert torch.equal(patches[1, 1, 2], x[1, 4:8, 8:12].flatten())
    assert torch.equal(convolutions.from_patches(patches, 4), x)


def test_only_large_products_use_the_lower_precision():
    layer = layers.Linear(8, 8)
    small, large = torch.randn(2, 8), torch.randn(16, 8)
    exact = layer(small), layer(large)
    layers.set_precision(layer, layers.Precision(torch.bfloat16, min_product=16 * 8 * 8))
    assert torch.equal(layer(small), exact[0])
    assert not torch.equal(layer(large), exact[1])
    torch.testing.assert_close(layer(large), exact[1], atol=0.05, rtol=0)


def test_frozen_passes_gradients_through_and_restores_after_an_error():
    layer, x = layers.Linear(2, 2), torch.randn(1, 2, requires_grad=True)
    with layers.frozen(layer):
        y = layer(x)
    y.sum().backward()
    assert layer.weight.grad is None
    torch.testing.assert_close(x.grad[0], layer.weight.sum(1))
    with pytest.raises(KeyboardInterrupt), layers.frozen(layer):
        raise KeyboardInterrupt
    assert layer.weight.requires_grad


@pytest.mark.parametrize("width", [3, 32])
def test_scan_equals_the_plain_loop(width):
    cell, start = layers.Dense(7, 4, layers.Style()), torch.randn(width, 4)
    inputs = torch.randn(9, width, 3, requires_grad=True)

    def step(state, x):
        state = cell(torch.cat([state, x], -1))
        return state, state[:, :2] * x[:, :2]

    state, rows = start, []
    for x in inputs:
        state, output = step(state, x)
        rows.append(torch.cat([state, output], -1))
    scanned = torch.cat(scan(step, cell, start, [inputs], runtime()), -1)
    assert_same_function(scanned, torch.stack(rows), inputs, *cell.parameters())


def test_rows_in_pieces_equal_rows_at_once():
    sizes, x = [], torch.randn(12, 2)

    def function(named, other):
        sizes.append(len(other))
        return {"sum": named["x"] + other}

    result = runtime().run_rows(function, {"x": x}, 2 * x, floats_per_row=2**20)
    assert len(sizes) > 1
    assert len(set(sizes)) == 1
    torch.testing.assert_close(result["sum"], 3 * x)


@pytest.mark.parametrize("part", ["ensemble", "hidden layer"])
def test_compiled_relu_is_torchs_own_but_keeps_no_boolean_mask(part):
    ensemble, mlp = Ensemble(6, 0, 4, 3, 2, 8), layers.MLP(6, 8, 1, layers.Style("none", "relu"), 4)
    network = (lambda x: ensemble(x, x)) if part == "ensemble" else mlp
    # With biases of 0, the first row meets the kink itself.
    x, kept = torch.cat([torch.zeros(1, 6), torch.randn(4, 6)]).requires_grad_(), []
    torch.nn.ModuleList([ensemble, mlp]).requires_grad_(False)
    # This backend chooses what to keep as the real one does, and makes no kernels.
    compiled = torch.compile(lambda x: network(x), backend="aot_eager_decomp_partition", fullgraph=True)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: kept.append(t.dtype) or t, lambda t: t):
        y = compiled(x)
    assert set(kept) == {torch.float32}
    assert_same_function(y, network(x), x)
