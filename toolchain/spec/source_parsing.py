"""Works out the `SourceCode` of a Python file. A run with nothing to do remembers it, and never imports this."""

import ast
import hashlib
import warnings
from collections.abc import Iterator

from toolchain.spec.expect import Expect
from toolchain.spec.source_code import SourceCode, View

_LARGEST_BYTES = 1 << 20
_SETTINGS = {*Expect.__struct_fields__, "on", "quantization"}
_SETTING_CLASSES = {"Expect", "ExpectedFailure", "Quantization"}
# A file that uses one of these names may depend on what is left out, and so counts byte for byte.
_READS_TEXT = {"getsource", "getsourcelines", "getcomments", "linecache", "f_lineno", "co_firstlineno", "lineno"}
_READS_SETTINGS = {"expect", "choices", "on", "globals", "vars", "__dict__"}
_PLAIN = (ast.Constant, ast.Name, ast.Attribute, ast.Tuple, ast.List, ast.Dict, ast.UnaryOp, ast.BinOp, ast.keyword)


def read_code(source: bytes, view: View) -> SourceCode:
    whole = SourceCode(hashlib.sha256(source).hexdigest())
    if len(source) > _LARGEST_BYTES:
        return whole
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # Running it will say so.
        return whole
    if (names := _names(tree)) & _READS_TEXT:
        return whole
    if view == "model" and not names & _READS_SETTINGS:
        _drop_settings(tree)
    nodes = list(ast.walk(tree))
    ranked = SourceCode("", tuple(sorted({line for node in nodes for line in _lines_of(node)})))
    text = repr([(_fields(node), [*map(ranked.rank_of, _lines_of(node))]) for node in nodes])
    return SourceCode(hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest(), ranked.lines)


def _lines_of(node: ast.AST) -> Iterator[int]:
    if line := getattr(node, "lineno", None):
        yield line
    if isinstance(node, ast.Attribute) and node.end_lineno:  # A chained call is reported at its method's name.
        yield node.end_lineno


def _fields(node: ast.AST) -> list[object]:
    """A child stands as `...`, since it follows in the walk. Empty fields differ between versions of Python."""

    def flat(value: object) -> object:
        return [*map(flat, value)] if isinstance(value, list) else ... if isinstance(value, ast.AST) else value

    fields = [(name, flat(field)) for name, field in ast.iter_fields(node) if field not in (None, [])]
    return [type(node).__name__, *fields]


def _names(tree: ast.AST) -> set[str]:
    """Every identifier but those of keyword arguments, whether it is used, defined or imported."""
    fields = ("id", "attr", "name", "asname", "module")
    found = (getattr(node, field, None) for node in ast.walk(tree) for field in fields)
    return {name for name in found if isinstance(name, str)}


def _drop_settings(tree: ast.Module) -> None:
    imports = [node for node in tree.body if isinstance(node, ast.ImportFrom) and node.module == "toolchain"]
    others = ast.Module([statement for statement in tree.body if statement not in imports], [])
    ours = {alias.name for statement in imports for alias in statement.names if not alias.asname} - _bound_in(others)

    def is_plain(value: ast.AST) -> bool:
        return all(
            isinstance(node, (*_PLAIN, ast.expr_context, ast.operator, ast.unaryop))
            or (isinstance(node, ast.Call) and getattr(node.func, "id", None) in ours & _SETTING_CLASSES)
            for node in ast.walk(value)
        )

    for call in ast.walk(tree) if "Case" in ours else ():
        if isinstance(call, ast.Call) and getattr(call.func, "id", None) == "Case":
            dropped = [keyword for keyword in call.keywords if keyword.arg in _SETTINGS and is_plain(keyword.value)]
            call.keywords = [keyword for keyword in call.keywords if keyword not in dropped]
            # Exporting refuses that limit without labels.
            if any(_sets_top1_drop(node) for keyword in dropped for node in ast.walk(keyword)):
                call.keywords.append(ast.keyword("max_top1_drop", ast.Constant(True)))
    for node in others.body:
        if isinstance(node, ast.Assign) and [*map(ast.unparse, node.targets)] == ["ModelQuantization"]:
            rest = [other for other in tree.body if other is not node]
            if is_plain(node.value) and "ModelQuantization" not in _names(ast.Module(rest, [])):
                tree.body = rest
    unused = _SETTING_CLASSES - _names(ast.Module([node for node in tree.body if node not in imports], []))
    for statement in imports:
        statement.names = [alias for alias in statement.names if alias.name not in unused or alias.asname]
    tree.body = [node for node in tree.body if node not in imports or node.names]  # type: ignore[attr-defined]


def _sets_top1_drop(node: ast.AST) -> bool:
    return isinstance(node, ast.keyword) and node.arg == "max_top1_drop" and ast.unparse(node.value) != "None"


def _bound_in(tree: ast.AST) -> set[str | None]:
    bound: set[str | None] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
            bound.add(node.id)
        elif isinstance(node, ast.alias) and node.name == "*":
            return {"Case", *_SETTING_CLASSES}
        else:
            bound.add(node.arg if isinstance(node, ast.arg) else getattr(node, "asname", None))
            bound.add(getattr(node, "name", None))
    return bound
