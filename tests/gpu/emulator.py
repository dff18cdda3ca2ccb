"""Builds the kernels' real CUDA source for the CPU, under ``emulator.h``."""

import ctypes
import hashlib
import os
import re
import subprocess
from pathlib import Path

_HEADER = Path(__file__).with_name("emulator.h")
_CACHE_DIRECTORY = Path(__file__).parents[2] / "build" / "emulator"
_OPTIONS = (
    "-std=c++17 -O1 -w -ffp-contract=off -U_FORTIFY_SOURCE -fcf-protection=none -shared -fPIC"
)
_ENTRY_POINT = """
extern "C" bool launch_{0}(unsigned x, unsigned y, char* arguments, long* sizes, int count) {{
    return emulator::launch_kernel({0}, {{x, y}}, arguments, sizes, count);
}}"""


def _run_compiler(source, *arguments):
    command = ["c++", *_OPTIONS.split(), "-xc++", "-", *arguments]
    return subprocess.run(
        command, input=source, text=True, check=True, stdout=subprocess.PIPE
    ).stdout


def build_library(source):
    digest = hashlib.sha256(_HEADER.read_bytes() + (_OPTIONS + source).encode()).hexdigest()
    path = _CACHE_DIRECTORY / f"{digest}.so"
    if not path.exists():
        names = re.findall(r"__launch_bounds__\(\d+\)\s+(\w+)", _run_compiler(source, "-E", "-P"))
        _CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        partial_path = path.with_suffix(f".{os.getpid()}")
        program = source + "".join(map(_ENTRY_POINT.format, names))
        _run_compiler(program, "-include", _HEADER, "-o", partial_path)
        partial_path.replace(path)
    return ctypes.PyDLL(str(path))  # the emulator has global state, so it keeps the GIL


def launch_kernel(library, name, grid, arguments):
    """``arguments`` holds the bytes of each."""
    function = getattr(library, f"launch_{name}")
    function.restype = ctypes.c_bool
    sizes = (ctypes.c_long * len(arguments))(*map(len, arguments))
    is_launched = function(*grid, b"".join(arguments), sizes, len(arguments))
    assert is_launched, f"the arguments of {name} do not have the sizes of its parameters"
