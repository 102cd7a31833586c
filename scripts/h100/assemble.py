#!/usr/bin/env python3
"""Compiles and assembles the kernels that an H100 would get for a model, with no GPU.

Other flags go to `windlass bench step`, such as --quantization q4, --dtype float16 or --gpu-tier mma.
"""

import argparse
import hashlib
import os
import re
import shlex
import subprocess
import sys
import sysconfig
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import compile_ptx
import mock_card
from compile_ptx import Source

PTXAS = Path(sysconfig.get_path("purelib")) / "nvidia/cu13/bin/ptxas"


@dataclass
class Assembly:
    source: Source
    ptx: Path
    report: str  # what ptxas printed

    @property
    def faults(self) -> list[str]:
        """Errors, and instructions that ptxas serialised or ignored."""
        return re.findall(r"^ptxas.*(?:error|fatal|Performance Loss|ignored).*", self.report, re.MULTILINE)

    def __str__(self) -> str:
        lines = [str(self.source), f"  {os.path.relpath(self.ptx)}"]
        for kernel in self.report.split("Compiling entry function '")[1:]:
            figures = {
                "registers": r"(\d+) registers",
                "bytes of spill stores": r"(\d+) bytes spill stores",
                "of spill loads": r"(\d+) bytes spill loads",
                "of stack": r"(\d+) bytes stack frame",
                "of local memory": r"(\d+) bytes smem",
            }
            found = [f"{(re.findall(pattern, kernel) or [0])[0]} {name}" for name, pattern in figures.items()]
            lines.append("  " + kernel.split("'")[0] + ": " + ", ".join(found))
        return "\n".join(lines + [f"  {fault}" for fault in self.faults])


def digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:12]


def programs_folder() -> Path:
    """Results are kept from run to run, for as long as the tools stay the same."""
    versions = [subprocess.check_output([tool, "--version"], text=True) for tool in (compile_ptx.CLANG, str(PTXAS))]
    recipe = [path.read_text() for path in (Path(compile_ptx.__file__), compile_ptx.BUILTINS)]
    folder = mock_card.BUILD / "ptx" / digest("".join(versions + recipe))
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def assemble(source: Path, architecture: str = "") -> Assembly:
    """For the H100, or else for another architecture, such as sm_86, with only the instructions of sm_80."""
    ptx = source.with_suffix(".ptx")
    text = ptx.read_text()
    if architecture:
        ptx = source.with_suffix(f".{architecture}.ptx")
        text = text.replace(".target sm_90", ".target sm_80")
        ptx.write_text(text)
    report = ptx.with_suffix(f".{digest(text)}.report")
    if not report.exists():
        target = architecture or re.findall(r"^\.target (\w+)", text, re.MULTILINE)[0]
        command = [str(PTXAS), "-v", f"-arch={target}", str(ptx), "-o", str(ptx.with_suffix(".cubin"))]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode != 0:
            return Assembly(Source.read(source), ptx, f"{result.stderr}ptxas error: status {result.returncode}")
        report.write_text(result.stderr)
    return Assembly(Source.read(source), ptx, report.read_text())


def assemble_model(
    pattern: str, model: Path, flags: Sequence[str], layers: int = 2, vocabulary: int | None = None
) -> list[Assembly]:
    compiler = shlex.join([sys.executable, compile_ptx.__file__, pattern])
    recording = mock_card.record(
        model, flags, layers=layers, vocabulary=vocabulary, programs=programs_folder(), compiler=compiler
    )
    sources = {source for source in recording.sources if Source.read(source).is_selected(pattern)}
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        return sorted(pool.map(assemble, sources), key=lambda assembly: str(assembly.source))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("pattern", help="a regular expression, sought in a program's file name and macros")
    parser.add_argument("model", type=Path, help="a folder with a config.json")
    parser.add_argument("--layers", type=int, default=2, help="how many to keep (2)")
    parser.add_argument("--vocabulary", type=int, help="a smaller one loads sooner, but may change the head's kernels")
    arguments, flags = parser.parse_known_args()
    try:
        assemblies = assemble_model(arguments.pattern, arguments.model, flags, arguments.layers, arguments.vocabulary)
    except RuntimeError as error:
        sys.exit(str(error))
    if not assemblies:
        sys.exit(f"no program matches '{arguments.pattern}'")
    for assembly in assemblies:
        print(assembly)
    return int(any(assembly.faults for assembly in assemblies))


if __name__ == "__main__":
    sys.exit(main())
