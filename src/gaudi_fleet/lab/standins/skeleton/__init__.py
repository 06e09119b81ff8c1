"""Generates stub `vllm` and `vllm_gaudi` packages: the names that our patches ("fixes") rely on, and no behaviour.

The real `fixes/apply_all.py` patches the stubs in the lab, which shows that patches reach the engine. tests/fixes
shows that they are right.
"""

from functools import reduce
from pathlib import Path

from .architectures import architectures
from .models import models
from .outline import Outline, joined
from .replies import replies
from .serving import serving

VERSIONS = ("v0.26.0", "v0.30.0")
HEADER = '"""A stand-in from the gaudi-fleet lab: upstream\'s names, and none of its code."""\n'

STANDIN_FIXES = '''"""Tells the lab's stand-in engine which fixes are in force in this process."""

import importlib

FUNCTIONS = {functions!r}


def active():
    found = set()
    for place in FUNCTIONS:
        module, _, path = place.partition(":")
        function = importlib.import_module(module)
        for name in path.split("."):
            function = getattr(function, name)
        found.update(getattr(function, "fleet_fixes", ()))
    return frozenset(found)
'''


def write(site_packages: Path, version: str) -> None:
    """Write both packages as they are in vllm-gaudi `version`, and the module `standin_fixes`."""
    if version not in VERSIONS:
        raise ValueError(f"there is no skeleton of {version!r}, only of {' and '.join(VERSIONS)}")
    is_old = version == "v0.26.0"
    modules = reduce(joined, [models(), architectures(is_old), replies()], serving(is_old))
    functions = []
    for module, members in modules.items():
        parts = module.split(".")
        for depth in range(1, len(parts)):
            package = site_packages.joinpath(*parts[:depth])
            package.mkdir(parents=True, exist_ok=True)
            if not (package / "__init__.py").exists():
                (package / "__init__.py").write_text(HEADER)
        is_package = any(other.startswith(f"{module}.") for other in modules)
        path = site_packages.joinpath(*parts, "__init__") if is_package else site_packages.joinpath(*parts)
        path.parent.mkdir(exist_ok=True)
        path.with_suffix(".py").write_text("\n".join([HEADER, *_source(members), ""]))
        functions += [f"{module}:{name}" for name in _functions(members)]
    (site_packages / "standin_fixes.py").write_text(STANDIN_FIXES.format(functions=functions))


def _source(members: Outline) -> list[str]:
    lines = []
    for name, body in members.items():
        if not isinstance(body, str):
            lines += [f"class {name}:", *(f"    {line}" for line in _source(body))]
        elif name == "imports":
            lines += [f"from {place.replace(':', ' import ')}" for place in body.split()]
        elif name == "attributes":
            lines += [f"{attribute} = None" for attribute in body.split()]
        else:
            lines += [f"def {name}:", f"    return [{', '.join(body.split())}]"]
    return lines


def _functions(members: Outline) -> list[str]:
    names = []
    for name, body in members.items():
        if not isinstance(body, str):
            names += [f"{name}.{method}" for method in _functions(body)]
        elif name not in ("attributes", "imports"):
            names.append(name.partition("(")[0])
    return names
