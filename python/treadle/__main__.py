"""Entry point of the `treadle` command, an executable that the wheel installs in this directory."""

import os
import sys
from pathlib import Path


def main() -> None:
    os.execv(Path(__file__).with_name("treadle"), ["treadle", *sys.argv[1:]])


if __name__ == "__main__":
    main()
