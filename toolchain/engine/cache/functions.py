"""A tool's Python file as the bodies of its functions and the rest, so that an edit to a body reruns only its callers.

The rest is all that runs on import: constants, classes, signatures and decorators. Comments, docstrings and the
numbers of lines count for neither. A function inside another is part of that one.
"""

import ast
import contextlib
import functools
import marshal
import os
import sys
from collections.abc import Iterator
from typing import NamedTuple

from toolchain.engine import files
from toolchain.engine.cache.digests import digest_bytes, digest_file, digest_lines
from toolchain.engine.cache.own_code import PACKAGE_FOLDER

MARKS = "__lowerit_ran__"
"""The built-in mapping in which each function looks up its key as it starts."""
# Parsing Arm's backend takes seconds. Like bytecode, the result is kept where every cache finds it.
_PARSED = os.path.join(PACKAGE_FOLDER, "__pycache__", "functions")
_Function = ast.FunctionDef | ast.AsyncFunctionDef


class ParsedFile(NamedTuple):
    rest: str
    bodies: list[str]
    code: bytes
    """The marshalled module, whose functions mark themselves. It is empty if the file does not compile."""


def key_of(name: str, number: int) -> str:
    return f"{name}:{number}"


def parsed(name: str, source: bytes, *, whole: bool = False) -> ParsedFile:
    """`name` is the file's path from the name of its package on. A `whole` file is only compiled, with no marks."""
    undivided = ParsedFile(digest_bytes(source), [], b"")
    if not name.endswith(".py"):
        return undivided
    path, wanted = os.path.join(_PARSED, digest_lines([name, _parser(), str(whole)])[:32]), undivided.rest.encode()
    seal, _, stored = (files.read(path) or b"").partition(b"\n")
    if seal == digest_bytes(wanted + stored).encode():
        return ParsedFile(*marshal.loads(stored))
    try:
        found = undivided._replace(code=_compiled(name, source)) if whole else _parse(name, source)
    except (SyntaxError, ValueError):
        return undivided
    with contextlib.suppress(OSError):  # Only speed depends on it.
        stored = marshal.dumps(tuple(found))
        files.write(path, digest_bytes(wanted + stored).encode() + b"\n" + stored)
    return found


def _compiled(name: str, source: bytes | ast.Module) -> bytes:
    return marshal.dumps(compile(source, name, "exec", dont_inherit=True))


@functools.cache
def _parser() -> str:
    return f"{sys.version} {sys.flags.optimize} {digest_file(__file__)}"


def _parse(name: str, source: bytes) -> ParsedFile:
    tree = ast.parse(source)
    holders = [tree, *_definitions(tree)]
    functions = [holder for holder in holders if isinstance(holder, _Function)]
    for number, function in enumerate(functions):
        key = ast.Constant(key_of(name, number))
        mark = ast.Expr(ast.Subscript(ast.Name(MARKS, ast.Load()), key, ast.Load()))
        # On the line of the definition, a debugger never stops at it.
        for node in (mark, mark.value, *ast.iter_child_nodes(mark.value)):
            ast.copy_location(node, ast.Pass(lineno=function.lineno, col_offset=0, end_lineno=function.lineno))
        function.body.insert(ast.get_docstring(function, clean=False) is not None, mark)
    code = _compiled(name, tree)
    for holder in holders:
        holder.body = holder.body[ast.get_docstring(holder, clean=False) is not None :]
    bodies = []
    for function in functions:
        body = ast.dump(ast.Module(function.body[1:], []))
        bodies.append(digest_lines([body])[:24])
        # Calling a generator runs none of its body.
        function.body = [ast.Expr(ast.Constant("Yield" in body))]
    return ParsedFile(digest_lines([ast.dump(tree)]), bodies, code)


def _definitions(node: ast.AST) -> Iterator[ast.ClassDef | _Function]:
    """The classes and functions that lie in no function."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, ast.ClassDef | _Function):
            yield child
        if not isinstance(child, _Function | ast.expr):
            yield from _definitions(child)
