"""Fingerprints one function and all that it uses in its file. Formatting and Python's version make no difference."""

import ast
import hashlib
import json
import symtable
from collections.abc import Iterator

DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
IMPORTS = (ast.Import, ast.ImportFrom)
EVERYTHING = "*"  # stands for every name, when a statement's effects are unknown


def fingerprint(module: ast.Module, function: str) -> str:
    own = {name for s in module.body if not isinstance(s, IMPORTS) for name in bound_names(s)}
    statements = [(statement, _touched(statement, own)) for statement in _statements(module)]
    needed, used = {function, EVERYTHING}, set[ast.stmt]()
    while more := [statement for statement, touched in statements if statement not in used and touched & needed]:
        used.update(more)
        needed.update(*map(_globals, more))
    imports = [json.dumps(_shape(s)) for s in used if isinstance(s, IMPORTS)]
    others = [_shape(s) for s, _ in statements if s in used and not isinstance(s, IMPORTS)]
    return hashlib.sha256(json.dumps([sorted(set(imports)), others]).encode()).hexdigest()[:16]


def bound_names(statement: ast.stmt) -> set[str]:
    return {symbol.get_name() for symbol in _scope(statement).get_symbols() if symbol.is_local()}


def _statements(module: ast.Module) -> Iterator[ast.stmt]:
    """Yield the top-level statements, with one import per name, and without the `__main__` block."""
    for statement in module.body:
        if isinstance(statement, ast.Import):
            yield from (ast.Import([alias]) for alias in statement.names)
        elif isinstance(statement, ast.ImportFrom):
            yield from (ast.ImportFrom(statement.module, [alias], statement.level) for alias in statement.names)
        elif not (isinstance(statement, ast.If) and ast.unparse(statement.test) == "__name__ == '__main__'"):
            yield statement


def _touched(statement: ast.stmt, own: set[str]) -> set[str]:
    """Return the names that a statement may set or change. A name too many costs only a rebuild."""
    touched = bound_names(statement)
    if isinstance(statement, DEFINITIONS):  # a decorator from this file may register the function somewhere
        may_register = any(_names(decorator) & own for decorator in statement.decorator_list)
        return touched | {EVERYTHING} if may_register and not touched & {"list_files", "extract"} else touched
    for node in ast.walk(statement):
        match node:
            case ast.alias(name="*") | ast.Expr(value=ast.Call(func=ast.Name())):
                touched.add(EVERYTHING)
            case ast.Expr(value=ast.Call(func=method)):
                touched |= _names(method) | (_names(node) & own)
            case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store() | ast.Del()):
                touched |= _names(node.value)
    return touched


def _names(node: ast.AST) -> set[str]:
    return {inner.id for inner in ast.walk(node) if isinstance(inner, ast.Name)}


def _scope(statement: ast.stmt) -> symtable.SymbolTable:
    return symtable.symtable(ast.unparse(statement), "", "exec")


def _globals(statement: ast.stmt) -> set[str]:
    top = _scope(statement)
    names, scopes = set(top.get_identifiers()), top.get_children()
    for scope in scopes:
        # Annotations have a scope of their own only in later Pythons, but count in all.
        names.update(symbol.get_name() for symbol in scope.get_symbols() if symbol.is_global())
        scopes.extend(scope.get_children())
    return names


def _shape(node: object) -> object:
    """Return a syntax tree as plain data. Unlike ast.dump it omits empty fields, which new Pythons keep adding."""
    match node:
        case ast.Constant(value=value):
            return ascii(value)
        case ast.JoinedStr(values=values):
            return ["f", [_shape(v) for v in values if not (isinstance(v, ast.Constant) and v.value == "")]]
        case ast.AST():
            fields = {name: _shape(value) for name, value in ast.iter_fields(node)}
            return [type(node).__name__, sorted((name, value) for name, value in fields.items() if value)]
        case list():
            return [_shape(item) for item in node if not _is_a_docstring(item)]
    return node


def _is_a_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)
