"""Stands in for the compiler in NVIDIA's driver. The mock driver runs it as `compile_ptx.py PATTERN SOURCE`."""

import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

BUILTINS = Path(__file__).with_name("builtins.h")
CLANG = "clang-22"
TARGET = ["-target", "nvptx64-nvidia-nvcl", "-march=sm_90", "-Xclang", "-target-feature", "-Xclang", "+ptx83"]
FRONT_END = [
    *("-x", "cl", "-cl-std=CL1.2", "-emit-llvm", "-Xclang", "-disable-llvm-passes"),
    *("-Xclang", "-mlink-builtin-bitcode", "-Xclang", "/usr/lib/clc/nvptx64--nvidiacl.bc"),
    *("-include", str(BUILTINS), "-Dasm=__asm__"),
]
CONSTANTS = re.compile(r"B?F\d+|[IU]\d+|TIER_\w+")  # macros that every program has alike


@dataclass
class Source:
    """A program as gpu/runtime/kernel_source.cpp lays it out."""

    files: list[str]  # of gpu/kernels; the last includes the others
    defines: dict[str, str]

    @staticmethod
    def read(path: Path) -> "Source":
        text = path.read_text()
        defines = re.findall(r"^#define (\w+) (.*)", text[: text.index("#line")], re.MULTILINE)
        defines = [(name, value) for name, value in defines if not CONSTANTS.fullmatch(name)]
        return Source(re.findall(r'^#line \d+ "(.*)"', text, re.MULTILINE), dict(defines))

    def is_selected(self, pattern: str) -> bool:
        """The pattern is sought in a line such as `persistent.cl CODING_0=0 GROUP=384`."""
        return re.search(pattern, str(self)) is not None

    def __str__(self) -> str:
        return " ".join([self.files[-1], *(f"{name}={value}" for name, value in self.defines.items())])


def clang(flags: list[str], text: str) -> str:
    command = [CLANG, *TARGET, "-O3", "-S", "-w", "-o", "-", *flags, "-"]
    result = subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True)
    if result.returncode != 0:
        sys.exit(result.returncode)
    return result.stdout


def compile_ptx(pattern: str, path: Path) -> None:
    source, compiled = Source.read(path), path.with_suffix(".compiled")
    if compiled.exists() or not source.is_selected(pattern):
        return
    if re.search(r"^#\s*define \w+\([^)]*\.\.\.", path.read_text(), re.MULTILINE):
        sys.exit("NVIDIA's compiler refuses variadic macros")
    module = clang(FRONT_END, path.read_text())
    # Clang makes a kernel's body a function that it never inlines, and ptxas serialises wgmma across a call.
    module = re.sub(r"dso_local (void @__clang_ocl_kern_imp)", r"internal \1", module)
    module = module.replace(" noinline ", " alwaysinline ")
    # It also drops reqd_work_group_size, which bounds the registers.
    group = rf"\1.reqntid {source.defines['GROUP']}, 1, 1\n"
    compiled.write_text(re.sub(r"(\.entry [^)]*\)\s*\n)", group, clang(["-x", "ir"], module)))


if __name__ == "__main__":
    compile_ptx(sys.argv[1], Path(sys.argv[2]))
