"""Where a study keeps its figures."""

import json
from pathlib import Path
from typing import Any

from filelock import FileLock

DOCS = Path(__file__).parents[1]


def read(study: str) -> dict[str, Any]:
    path = DOCS / "data" / f"{study}.json"
    return json.loads(path.read_bytes()) if path.exists() else {}


def record(study: str, case: str, figures: dict[str, Any]) -> None:
    """Adds or replaces one case. Several processes may work on one study."""
    print(case, {key: value for key, value in figures.items() if not isinstance(value, list)}, flush=True)
    with FileLock(DOCS / "data" / ".lock"):
        cases = sorted((read(study) | {case: figures}).items())
        lines = ",\n".join(f" {json.dumps(name)}: {json.dumps(values)}" for name, values in cases)
        (DOCS / "data" / f"{study}.json").write_text(f"{{\n{lines}\n}}\n")
