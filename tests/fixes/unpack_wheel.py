"""`unpack_wheel.py WHEEL FOLDER`: only the Python files, since the rest of vLLM's wheel is built for CUDA."""

import sys
import zipfile

with zipfile.ZipFile(sys.argv[1]) as wheel:
    wheel.extractall(sys.argv[2], [name for name in wheel.namelist() if name.endswith(".py")])
