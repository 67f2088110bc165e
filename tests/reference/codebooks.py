"""Regenerates engine/codebooks from the `gguf` package: each file is a format's entries, a signed byte to a weight."""

from pathlib import Path

import numpy as np
from gguf import quants

FOLDER = Path(__file__).parents[2] / "engine" / "codebooks"
# IQ1's weights are shifted by an eighth, so they are counted in eighths. IQ1_M has IQ1_S's entries.
UNITS = {"IQ1_S": 8, "IQ2_XXS": 1, "IQ2_XS": 1, "IQ2_S": 1, "IQ3_XXS": 1, "IQ3_S": 1}


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    for name, unit in UNITS.items():
        kind = getattr(quants, name)
        kind.init_grid()
        (FOLDER / f"{name.lower()}.bin").write_bytes((kind.grid * unit).astype(np.int8).tobytes())


if __name__ == "__main__":
    main()
