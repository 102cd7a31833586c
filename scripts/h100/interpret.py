#!/usr/bin/env python3
"""Runs a command on the mock H100, with its PTX interpreted. It is slow, and shows results but no speed.

    scripts/h100/interpret.py build/windlass devices --check --device gpu --gpu-tier wgmma --filter NAME
"""

import argparse
import os
import shlex
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import compile_ptx
from assemble import programs_folder
from mock_card import card_settings

UNITS = 5


@contextmanager
def interpreting(units: int = UNITS) -> Iterator[dict[str, str]]:
    """Yields the environment for such a command."""
    with tempfile.TemporaryDirectory() as scratch:
        settings = {
            "MOCK_H100_PROGRAMS": str(programs_folder()),
            "MOCK_H100_COMPILER": shlex.join([sys.executable, compile_ptx.__file__, ""]),
            "MOCK_H100_COMPUTES": "1",
            "MOCK_H100_UNITS": str(units),
            "MOCK_H100_MEBIBYTES": "2048",
        }
        yield os.environ | card_settings(Path(scratch)) | settings


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--units", type=int, default=UNITS, help="compute units (%(default)s)")
    parser.add_argument("command", nargs=argparse.REMAINDER)
    arguments = parser.parse_args()
    with interpreting(arguments.units) as environment:
        return subprocess.run(arguments.command, env=environment).returncode


if __name__ == "__main__":
    sys.exit(main())
