"""Builds the Cython moment kernel. Everything else is declared in pyproject.toml."""

import os

from Cython.Build import cythonize
from setuptools import Extension, setup

moments = Extension(
    "biasvar.kernels.moments",
    ["src/biasvar/kernels/moments.pyx"],
    extra_compile_args=[] if os.name == "nt" else ["-O3", "-fno-math-errno"],
)

setup(ext_modules=cythonize([moments], include_path=["src"], build_dir="build"))
