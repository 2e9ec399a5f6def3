import pytest
import torch

from sb3_dreamer.nn.origin import Origin


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64])
@pytest.mark.parametrize("value", [[0, 0], [0, 1000]])
def test_an_eager_restore_gives_the_same_numbers(dtype, value):
    origin, x = Origin((2,), dtype, symlog=True), 4 * torch.randn(50, 2)
    origin.value.copy_(torch.tensor(value))
    torch.testing.assert_close(origin.restore(x, exact=True, eager=True), origin.restore(x, exact=True))
