"""Arithmetic on fields, such as `cpu / net_in`, turned into Polars expressions. Nothing is ever evaluated as code."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from typing import Any

import polars as pl

from monitor.core.errors import Misuse

_OPERATORS: dict[type[ast.AST], Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_FUNCTIONS: dict[str, Callable[[pl.Expr], pl.Expr]] = {"abs": pl.Expr.abs, "log": pl.Expr.log, "sqrt": pl.Expr.sqrt}
_FIELD = re.compile(r"`([^`]+)`|(?<![\w.])([^\W\d][\w.]*+)(?!\s*\()")
_LONGEST = 500  # bounds the depth of the recursion, ours and Polars'


def operands(expression: str) -> set[str]:
    """Returns the fields that the expression reads."""
    return {quoted or bare for quoted, bare in _FIELD.findall(expression)}


def derived(expressions: Mapping[str, str]) -> list[pl.Expr]:
    """Returns a column for each. x/0 is infinite, and what has no value at all (0/0, a missing operand) is null."""
    return [_parse(name, text).fill_nan(None).alias(name) for name, text in expressions.items()]


def _parse(name: str, text: str) -> pl.Expr:
    if len(text) > _LONGEST:
        raise Misuse(f"derive.{name} has {len(text)} characters. Give at most {_LONGEST}.")
    fields: dict[str, str] = {}

    def stand_in(match: re.Match[str]) -> str:
        # A field may be called `in`, or hold dots, so the parser never sees its real name.
        alias = f"field{len(fields)}"
        fields[alias] = match[1] or match[2]
        return alias

    def build(node: ast.expr) -> Any:
        match node:
            case ast.Name(id=alias) if alias in fields:
                return pl.selectors.matches(f"^{pl.escape_regex(fields[alias])}$").as_expr().cast(pl.Float64)
            case ast.Constant(value=int() | float() as number):
                return pl.lit(float(number), pl.Float64)
            case ast.UnaryOp(op=sign, operand=operand) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](build(operand))
            case ast.BinOp(left=left, op=sign, right=right) if type(sign) in _OPERATORS:
                return _OPERATORS[type(sign)](build(left), build(right))
            case ast.Call(func=ast.Name(id=function), args=[argument], keywords=[]) if function in _FUNCTIONS:
                return _FUNCTIONS[function](build(argument))
        raise SyntaxError

    try:
        column: pl.Expr = build(ast.parse(_FIELD.sub(stand_in, text).strip(), mode="eval").body)
    except (SyntaxError, ValueError, OverflowError):
        raise Misuse(
            f"derive.{name} is {text!r}, which is not arithmetic. Use fields, numbers, + - * / **, brackets, "
            "abs, log and sqrt, and put a name with other signs in it between backticks."
        ) from None
    if not fields:
        raise Misuse(f"derive.{name} is {text!r}, which reads no field. Give arithmetic such as cpu / net_in.")
    return column
