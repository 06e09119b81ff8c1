"""Checks that the installed vllm and vllm_gaudi have the functions, parameters and names that a patch relies on.

It parses their source, and does not import them.
"""

import ast
import functools
import inspect
from collections.abc import Callable, Iterator
from pathlib import Path

from fixkit import Fix, Has, Imports, Mentions, Reliance, Wrap
from fixkit.places import module_of, path_in_module

COOKBOOK_MARKER = b"[gaudi-fix:"
NOT_PLAIN_FUNCTIONS = {"staticmethod", "classmethod", "property", "cached_property"}


class Mismatch(Exception):
    """Reports that the installed source differs from the source that a fix was written for."""


class Source:
    def __init__(self, file_of: Callable[[str], Path]) -> None:
        self._file_of = file_of
        self._parsed: dict[str, ast.Module] = {}

    def is_repaired_upstream(self, fix: Fix) -> bool:
        try:
            if fix.needed_if and self._absent(fix.needed_if):
                return True
            return bool(fix.needed_unless and not self._absent(fix.needed_unless))
        except Mismatch:
            return False  # A missing function proves nothing; `differences` reports it.

    def differences(self, fix: Fix) -> list[str]:
        found = []
        claims: list[Wrap | Reliance | str] = [*fix.wrappers, *fix.relies_on, *sorted(fix.modules)]
        for claim in claims:
            try:
                if isinstance(claim, str):
                    self._module(claim)
                elif isinstance(claim, Wrap):
                    self._check_wrap(claim)
                else:
                    self._check_reliance(claim)
            except Mismatch as mismatch:
                found.append(str(mismatch))
        return list(dict.fromkeys(found))

    def _check_wrap(self, wrap: Wrap) -> None:
        function = self._function(wrap.place)
        decorators = {name for decorator in function.decorator_list for name in _names_used(decorator)}
        if special := decorators & NOT_PLAIN_FUNCTIONS:
            raise Mismatch(f"{wrap.place} has become a {special.pop()}")
        ours = list(inspect.signature(wrap.wrapper).parameters.values())[1:]
        named = [parameter.name for parameter in ours if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]
        _check_parameters(wrap.place, function, named, more_allowed=len(named) < len(ours))

    def _check_reliance(self, reliance: Reliance) -> None:
        if isinstance(reliance, Imports):
            self._check_imports(reliance)
        elif not isinstance(reliance, Has | Mentions):
            _check_parameters(reliance.place, self._function(reliance.place), reliance.names.split(), more_allowed=True)
        elif absent := self._absent(reliance):
            verb = "has no" if isinstance(reliance, Has) else "does not use"
            raise Mismatch(f"{reliance.place} {verb} {', '.join(absent)}")

    def _check_imports(self, imports: Imports) -> None:
        for wanted in imports.names.split():
            name = path_in_module(wanted)[0]
            origins = _origins(self._module(imports.place)).get(name, set())
            if origins != {wanted}:
                found = " and ".join(sorted(origins - {wanted})) or "nowhere"
                raise Mismatch(f"{imports.place} takes {name} from {found}, not from {module_of(wanted)}")

    def _absent(self, reliance: Has | Mentions) -> list[str]:
        if isinstance(reliance, Has):
            present = set(_members(self._definition(reliance.place)))
        else:
            present = set(_names_used(self._function(reliance.place)))
        return [name for name in reliance.names.split() if name not in present]

    def _function(self, place: str) -> ast.FunctionDef:
        node = self._definition(place)
        if not isinstance(node, ast.FunctionDef):
            raise Mismatch(f"{place} is not a plain function")
        return node

    def _definition(self, place: str) -> ast.AST:
        node: ast.AST = self._module(module_of(place))
        for name in path_in_module(place):
            matches = [child for child in ast.iter_child_nodes(node) if getattr(child, "name", None) == name]
            if not matches:
                raise Mismatch(f"{place} is missing")
            node = matches[-1]
        return node

    def _module(self, module: str) -> ast.Module:
        if module not in self._parsed:
            path = self._file_of(module)
            try:
                text = path.read_bytes()
                if COOKBOOK_MARKER in text:
                    raise Mismatch(f"{module} was already changed by the cookbook's pack; use one pack in a container")
                self._parsed[module] = ast.parse(text, str(path))
            except (OSError, SyntaxError, ValueError) as error:
                raise Mismatch(f"{module} cannot be read: {error}") from error
        return self._parsed[module]


def _check_parameters(place: str, function: ast.FunctionDef, wanted: list[str], *, more_allowed: bool) -> None:
    arguments = function.args
    actual = [argument.arg for argument in (*arguments.posonlyargs, *arguments.args)]
    actual += [f"*{arguments.vararg.arg}"] if arguments.vararg else []
    actual += [argument.arg for argument in arguments.kwonlyargs]
    actual += [f"**{arguments.kwarg.arg}"] if arguments.kwarg else []
    if (actual[: len(wanted)] if more_allowed else actual) != wanted:
        expected = [*wanted, "..."] if more_allowed else wanted
        raise Mismatch(f"{place} takes ({', '.join(actual)}), not ({', '.join(expected)})")


def _names_used(root: ast.AST) -> Iterator[str]:
    for node in ast.walk(root):
        if isinstance(node, ast.Name):
            yield node.id
        elif isinstance(node, ast.Attribute):
            yield node.attr
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield node.value  # as in getattr(layer, "name", None)


@functools.cache
def _origins(module: ast.Module) -> dict[str, set[str]]:
    """Map each name that the module binds, at any depth, to its origins: `module:name`, or the module's own code."""
    origins: dict[str, set[str]] = {}
    for node in ast.walk(module):
        if isinstance(node, ast.ImportFrom):
            source = "." * node.level + (node.module or "")
            for alias in node.names:
                origins.setdefault(alias.asname or alias.name, set()).add(f"{source}:{alias.name}")
        elif isinstance(node, ast.ClassDef | ast.FunctionDef):
            origins.setdefault(node.name, set()).add("its own code")
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            origins.setdefault(node.id, set()).add("its own code")
    return origins


def _members(cls: ast.AST) -> Iterator[str]:
    for child in ast.iter_child_nodes(cls):
        if isinstance(child, ast.FunctionDef):
            yield child.name
        elif isinstance(child, ast.AnnAssign):
            yield from _names_used(child.target)
        elif isinstance(child, ast.Assign):
            yield from _names_used(child.targets[0])
    for node in ast.walk(cls):
        if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store) and ast.unparse(node.value) == "self":
            yield node.attr
