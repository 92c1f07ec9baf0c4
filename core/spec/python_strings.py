"""String constants and docstrings of a Python file, read and rewritten without running it.

`ast` finds the string, which is quick in a file of any size, and LibCST takes that one expression apart as written.
"""

import ast
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import lru_cache
from typing import NamedTuple

import libcst as cst

from nightforge.spec.layout import Span, changed_span, newline

_WRAPPERS = ("dedent", "cleandoc", "from_template", "Template", "SystemMessage")
_METHODS = ("strip", "lstrip", "rstrip", "format", "replace")
_ESCAPE = r"\\(?:\r\n|N\{[^}]*\}|x\w{2}|u\w{4}|U\w{8}|[0-7]{1,3}|[^{}])|"
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\ufeff\ud800-\udfff]")
_code = cst.Module([]).code_for_node


class Literal(NamedTuple):
    """Where a string stands in the file."""

    span: Span
    is_docstring: bool
    is_dedented: bool


class _Atom(NamedTuple):
    """A character, an escape or an f-string's field: where it is written, what it means, and its string's opening."""

    span: Span
    value: str
    opening: str


class PythonString:
    """One string of a file. An f-string's value shows its fields as they are written, and other braces once."""

    def __init__(self, text: str, name: str) -> None:
        named = strings_in(text)
        found = named.get(name) or [one for key in named if key.endswith(f".{name}") for one in named[key]]
        if len(found) > 1:
            raise ValueError(f"{name} is defined {len(found)} times. Name one that is defined once")
        if not found:
            raise ValueError(f"{name} is no string constant or docstring. There are: {', '.join(named) or 'none'}")
        self._text, self._name, self.literal = text, name, found[0]
        self.fields = list[str]()
        self._atoms = list(self._read(self.literal.span))
        self.value = "".join(atom.value for atom in self._atoms)

    def write(self, value: str) -> str:
        """The file's text with this value, in the first spelling that reads back as it."""
        for span, written in self._spellings(value):
            with suppress(ValueError):
                new = PythonString(text := span.swap(self._text, written), self._name)
                end = self.literal.span.end + len(text) - len(self._text)
                if (new.value, {*new.fields}, new.literal.span.end) == (value, {*self.fields}, end):
                    return text
        raise ValueError(f"the new text cannot stand in {self._name}" + " with its fields kept" * bool(self.fields))

    def _spellings(self, value: str) -> Iterator[tuple[Span, str]]:
        """First only what changed, in the string's own quotes. Then the whole of it, in quotes that hold anything."""
        changed, at, head, tail = changed_span(self.value, value), 0, self._atoms[:1], list[_Atom]()
        for atom in self._atoms[1:]:
            if atom.value and at + len(atom.value) <= changed.start:
                head.append(atom)
            elif at >= changed.end and (atom.value or tail):
                tail.append(atom)
            elif not at and not atom.value and atom.span.start == head[-1].span.end:
                head.append(atom)  # the backslash after the opening quotes
            at += len(atom.value)
        kept = sum(len(atom.value) for atom in head), len(value) - sum(len(atom.value) for atom in tail)
        start, last = head[-1].span.end, self._atoms[-1].span.end
        end = tail[0].span.start if tail else last
        for quoted in (False, True):
            middle = self._encode(value[kept[0] : kept[1]], head[-1].opening, quoted)
            if start == end or not tail:
                yield Span(start, start if changed.start == changed.end else end), middle
            yield Span(start, end), middle
        for quote in ('"""', "'''"):
            opening = "f" * bool(self.fields) + quote
            yield self.literal.span, opening + self._encode(value, opening, quoted=True) + quote

    def _encode(self, value: str, opening: str, quoted: bool) -> str:
        fields = "|".join(map(re.escape, sorted(self.fields, key=len, reverse=True)))
        pieces = re.split(f"({fields})", value) if fields and "f" in opening else [value]
        for at in range(0, len(pieces), 2):
            piece = re.sub("[{}]", r"\g<0>\g<0>", pieces[at]) if "f" in opening else pieces[at]
            if "r" not in opening:
                piece = _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], piece.replace("\\", "\\\\"))
                piece = piece.replace(opening[-1], "\\" + opening[-1]) if quoted else piece
            pieces[at] = piece.replace("\n", newline(self._text) if opening.endswith(opening[-1] * 3) else "\\n")
        return "".join(pieces)

    def _read(self, span: Span) -> Iterator[_Atom]:
        at = span.start
        try:
            leaves = list(_leaves(cst.parse_expression(f"({span.of(self._text)})")))
        except cst.ParserSyntaxError:
            raise ValueError(f"{self._name} cannot be read. Write it as one plain string") from None
        for leaf in leaves:
            opening = leaf.prefix + leaf.quote
            at = _after_gap(self._text, at) + len(opening)
            yield _Atom(Span(at, at), "", opening)
            for part in leaf.parts if isinstance(leaf, cst.FormattedString) else [leaf]:
                if isinstance(part, cst.FormattedStringExpression):
                    self.fields.append(field := _code(part))
                    atoms = [(field, field)]
                else:
                    atoms = _characters(part.raw_value if isinstance(part, cst.SimpleString) else _code(part), opening)
                for written, value in atoms:
                    yield _Atom(Span(at, at := at + len(written)), value, opening)
            at += len(leaf.quote)


def _after_gap(text: str, at: int) -> int:
    """Past the brackets, plus signs and comments between two strings."""
    gap = re.compile(r"(?:[\s()+\\]|#.*)*").match(text, at)
    return gap.end() if gap else at


def _characters(body: str, opening: str) -> list[tuple[str, str]]:
    def meaning(written: str) -> str:
        if written.startswith("\\") and len(written) > 1:
            return str(ast.literal_eval(f'"{written}"'))
        return written[-1]

    pattern = _ESCAPE * ("r" not in opening) + r"\{\{|\}\}|" * ("f" in opening) + r"\r\n|."
    with warnings.catch_warnings(action="ignore"):
        return [(written, meaning(written)) for written in re.findall(pattern, body, re.DOTALL)]


def _leaves(node: cst.BaseExpression) -> Iterator[cst.SimpleString | cst.FormattedString]:
    if isinstance(node, cst.SimpleString | cst.FormattedString):
        yield node
    elif isinstance(node, cst.ConcatenatedString | cst.BinaryOperation):
        yield from (*_leaves(node.left), *_leaves(node.right))


@lru_cache(maxsize=64)
def strings_in(text: str) -> dict[str, list[Literal]]:
    """By dotted name: `ROUTER`, `Bot.PROMPT`, `PROMPTS.router` in a dict, and a function's name for its docstring."""
    code = text.removeprefix("\ufeff")
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(code)
    except (SyntaxError, RecursionError) as error:
        raise ValueError(f"not valid Python: {error}. Mend it") from None
    starts = [len(text) - len(code), *(found.end() for found in re.finditer(r"\r\n?|\n", text))]

    def offset(line: int | None, column: int | None) -> int:
        start = starts[(line or 1) - 1]
        return start + len(text[start : start + (column or 0)].encode()[:column].decode())

    named: dict[str, list[Literal]] = {}
    for name, node, is_docstring in _definitions(tree, ""):
        if string := _unwrapped(node):
            span = Span(offset(string.lineno, string.col_offset), offset(string.end_lineno, string.end_col_offset))
            around = text[offset(node.lineno, node.col_offset) : span.start]
            dedented = is_docstring or "dedent" in around or "cleandoc" in around
            named.setdefault(name, []).append(Literal(span, is_docstring, dedented))
    return named


def _definitions(scope: ast.AST, prefix: str) -> Iterator[tuple[str, ast.expr, bool]]:
    for node in ast.iter_child_nodes(scope):
        match node:
            case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
                if isinstance(first := node.body[0], ast.Expr) and isinstance(first.value, ast.Constant):
                    yield prefix + node.name, first.value, True
                yield from _definitions(node, f"{prefix}{node.name}.")
            case ast.Assign(targets=[target, *_], value=value) | ast.AnnAssign(target, value=ast.expr() as value):
                yield from _values(prefix + ast.unparse(target), value)
            case ast.stmt() | ast.ExceptHandler():
                yield from _definitions(node, prefix)


def _values(name: str, node: ast.expr) -> Iterator[tuple[str, ast.expr, bool]]:
    yield name, node, False
    inner: Sequence[tuple[object, ast.expr]] = ()
    if isinstance(node, ast.Dict):
        inner = [(k.value, v) for k, v in zip(node.keys, node.values, strict=True) if isinstance(k, ast.Constant)]
    elif isinstance(node, ast.List | ast.Tuple):
        inner = list(enumerate(node.elts))
    elif isinstance(node, ast.Call):
        inner = [(keyword.arg, keyword.value) for keyword in node.keywords]
    for key, value in inner:
        yield from _values(f"{name}.{key}", value)


def _unwrapped(node: ast.expr) -> ast.expr | None:
    """The string in `dedent("...").strip()` or `BASE + "..."`, if there is just one."""
    match node:
        case ast.Constant(value=str()) | ast.JoinedStr():
            return node
        case ast.BinOp(left, ast.Add(), right):
            found = [string for side in (left, right) if (string := _unwrapped(side))]
            return node if found == [left, right] else found[0] if len(found) == 1 else None
        case ast.Call(ast.Attribute(value, attr)) if attr in _METHODS:
            return _unwrapped(value)
        case ast.Call(ast.Attribute(attr=name) | ast.Name(name), [argument]) if name in _WRAPPERS:
            return _unwrapped(argument)
    return None
