"""Extracts only the Python files of a vLLM wheel, since the rest is built for CUDA.

Usage: unpack_wheel.py WHEEL FOLDER
"""

import sys
import zipfile

with zipfile.ZipFile(sys.argv[1]) as wheel:
    wheel.extractall(sys.argv[2], [name for name in wheel.namelist() if name.endswith(".py")])
