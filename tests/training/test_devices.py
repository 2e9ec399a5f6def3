import io

import pytest

from sb3_dreamer import Dreamer
from tests.support import tiny


def test_mps_is_refused_by_name():
    tiny().save(file := io.BytesIO())
    for build in (lambda: tiny(device="mps"), lambda: Dreamer.load(file, device="mps:0")):
        with pytest.raises(ValueError, match="device='mps' is not supported"):
            build()
