"""Digests of a Python test's code, which outlast a new name, place, layout or comment."""

import ast
import hashlib
import threading
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from bireme_bisect.suites.report import Case, Report
from bireme_launcher.protocol.checkout import Checkout

_Function = ast.FunctionDef | ast.AsyncFunctionDef


@dataclass(frozen=True)
class _Module:
    digest: str
    # The body and shape by "Class.function", and by "function" where only one has that name.
    functions: dict[str, tuple[str, str]]


# The last version of each file, with its token: most are the same from run to run.
_parsed: dict[str, tuple[str, _Module]] = {}
_filters = threading.Lock()


def parse(code: str | bytes) -> ast.Module | None:
    """What the compiler thinks of the job's code is not ours to print."""
    try:
        with _filters, warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return ast.parse(code)
    except (SyntaxError, ValueError, RecursionError):
        return None


def with_digests(report: Report, checkout: Checkout) -> Report:
    files = {case.file for case in report.cases.values()}
    modules = {f: _module(checkout, f) for f in files if f.endswith(".py") and f in checkout.files}

    def digested(case: Case) -> Case:
        if (module := modules.get(case.file)) is None:
            return case
        path, functions = case.path, module.functions
        body, shape = functions.get(".".join(path[-2:])) or functions.get(path[-1]) or ("", "")
        return replace(case, body=body, shape=shape, module=module.digest)

    return replace(report, cases={name: digested(case) for name, case in report.cases.items()})


def _module(checkout: Checkout, file: str) -> _Module:
    known = _parsed.get(file)
    if known is None or known[0] != checkout.files[file]:
        known = _parsed[file] = checkout.files[file], _parse(Path(checkout.root, file))
    return known[1]


def _parse(path: Path) -> _Module:
    try:
        tree = parse(path.read_bytes())
        named = {name: _digests(node) for name, node in _functions(tree, "")} if tree else {}
    except (OSError, RecursionError):
        return _Module("", {})
    alone: dict[str, set[tuple[str, str]]] = {}
    for name, digests in named.items():
        alone.setdefault(name.rpartition(".")[2], set()).add(digests)
    unique = {name: found.pop() for name, found in alone.items() if len(found) == 1}
    digest = _digest(sorted(shape for _, shape in named.values())) if named else ""
    return _Module(digest, unique | named)


def _functions(node: ast.AST, owner: str) -> Iterator[tuple[str, _Function]]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _Function):
            yield owner + child.name, child
        elif isinstance(child, ast.ClassDef):
            yield from _functions(child, f"{child.name}.")
        elif isinstance(child, ast.stmt):
            yield from _functions(child, owner)


def _digests(function: _Function) -> tuple[str, str]:
    body = function.body[1:] if ast.get_docstring(function) is not None else function.body
    return _digest([ast.dump(line) for line in body]), _digest([*map(list, map(_shape, body))])


def _shape(node: ast.AST) -> Iterator[object]:
    """Its calls, constants and operators: not its imports, variables or assertions' messages."""
    children: list[ast.AST] = []
    match node:
        case ast.Import() | ast.ImportFrom() | ast.Name():
            pass
        case ast.Constant(value):
            yield value
        case ast.Assert(test):
            children = [test]
        case ast.Attribute(value, name):
            yield name
            children = [value]
        case ast.Call(ast.Name(name) | ast.Attribute(attr=name) as called, arguments, keywords):
            yield name
            inner = called.value if isinstance(called, ast.Attribute) else called
            while isinstance(inner, ast.Attribute):
                inner = inner.value
            children = [inner, *arguments, *keywords]
        case _:
            yield type(node).__name__
            children = list(ast.iter_child_nodes(node))
    for child in children:
        yield from _shape(child)


def _digest(parts: list[str] | list[list[object]]) -> str:
    return hashlib.sha256(ascii(list(filter(None, parts))).encode()).hexdigest()[:10]
