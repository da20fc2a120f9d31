"""Gets from conda-forge what the tests need and a bare machine lacks: they compare with plain builds.

python tools/provide.py compiler|python PREFIX
"""

from __future__ import annotations

import sys
from pathlib import Path

from rattler import Platform

from extsmith.system.files import remove
from extsmith.toolchain.conda import CondaForge

SPECS = {
    "compiler": ["gcc=12", "gxx=12", "binutils", f"sysroot_{Platform.current()}=2.28"],
    "python": ["python={}.{}".format(*sys.version_info)],  # for its headers
}


def main() -> None:
    specs, prefix = SPECS[sys.argv[1]], Path(sys.argv[2]).absolute()
    conda = CondaForge(prefix.parent / "packages")
    records = conda.solve(specs) or sys.exit(f"conda-forge has no {' '.join(specs)} for this machine")
    remove(prefix)
    conda.install(records, prefix)


if __name__ == "__main__":
    main()
