"""Defines `Fix`, which declares one patch and wraps functions of vLLM or vllm-gaudi, and loads the fix.py files."""

import functools
import importlib.util
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, TypeVar

from fixkit.places import Mentions, Reliance, module_of, path_in_module

Stock = Callable[..., Any]
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True)
class Wrap:
    """Replaces the function at `place` with `wrapper(stock, ...)`, where `stock` is the function that was there.

    The wrapper's signature is a declaration too: upstream must have the parameters that it names, in that order,
    and may have more only if the wrapper passes them on.
    """

    place: str
    wrapper: Callable[..., Any]


@dataclass
class Fix:
    """Declares one patch: when it applies, what it relies on, and which functions it wraps.

    Each `fix.py` binds one to `FIX`, and imports torch and vLLM only inside its functions.
    """

    order: int
    profiles: tuple[str, ...] = ()
    needs: tuple[str, ...] = ()
    relies_on: tuple[Reliance, ...] = ()
    # These detect an upstream repair. The fix is skipped if the source lacks a name of the first, or has all those of
    # the second.
    needed_if: Mentions | None = None
    needed_unless: Mentions | None = None
    # Only a standalone fix, which is a separate program (apply.py), sets this, to that program's arguments.
    usage: str | None = None

    id: str = field(default="", init=False)
    wrappers: list[Wrap] = field(default_factory=list, init=False)
    hooks: list[tuple[str, Callable[[ModuleType], None]]] = field(default_factory=list, init=False)

    @property
    def kind(self) -> Literal["profile", "opt-in", "standalone"]:
        if self.usage:
            return "standalone"
        return "profile" if self.profiles else "opt-in"

    @property
    def modules(self) -> set[str]:
        """The modules that must call `install` once they are imported."""
        return {module_of(wrap.place) for wrap in self.wrappers} | {module for module, _ in self.hooks}

    def is_for(self, profile: str | None) -> bool:
        """Return False if the fix is only for other profiles (vllm-gaudi versions), as this one has the repair."""
        return profile is None or not self.profiles or profile in self.profiles

    def wraps(self, *places: str) -> Callable[[Function], Function]:
        def register(wrapper: Function) -> Function:
            self.wrappers += [Wrap(place, wrapper) for place in places]
            return wrapper

        return register

    def on_import(self, *modules: str) -> Callable[[Function], Function]:
        """Register a function to be called with each of these modules once it is imported and has our wrappers."""

        def register(hook: Function) -> Function:
            self.hooks += [(module, hook) for module in modules]
            return hook

        return register

    def install(self, module: ModuleType) -> None:
        for wrap in self.wrappers:
            if module_of(wrap.place) == module.__name__:
                *classes, name = path_in_module(wrap.place)
                owner = functools.reduce(getattr, classes, module)
                setattr(owner, name, self.around(getattr(owner, name), wrap.wrapper))
        for name, hook in self.hooks:
            if name == module.__name__:
                hook(module)

    def around(self, stock: Stock, wrapper: Callable[..., Any]) -> Stock:
        """Return `stock` wrapped in `wrapper`. The result's `fleet_fixes` attribute lists the fixes that wrap it."""

        @functools.wraps(stock)
        def fixed(*args: Any, **kwargs: Any) -> Any:
            return wrapper(stock, *args, **kwargs)

        vars(fixed)["fleet_fixes"] = (*getattr(stock, "fleet_fixes", ()), self.id)
        return fixed


def load_fix(fix_id: str, folder: Path) -> Fix:
    """Import `folder/fix.py` as a package, so that it can import the files beside it, and return its `FIX`."""
    name = "fleet_fix_" + fix_id.replace("-", "_")
    spec = importlib.util.spec_from_file_location(name, folder / "fix.py", submodule_search_locations=[str(folder)])
    assert spec is not None
    assert spec.loader is not None
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    fix: Fix = module.FIX
    fix.id = fix_id
    return fix


def load_pack(pack: Path) -> list[Fix]:
    """Import every fix whose folder is in the pack, and return them in application order."""
    fixes = [load_fix(path.parent.name, path.parent) for path in pack.glob("*/fix.py")]
    return sorted(fixes, key=lambda fix: (fix.order, fix.id))
