"""The placeholders of a part, which the user's app fills in ways that a stray brace or percent sign would break."""

import re
from string import Formatter, Template

PLACEHOLDER = re.compile(r"\{\{\s*[\w.]+\s*\}\}|\$?\{[A-Za-z_][\w.]*\}")
_FIELD = re.compile(r"(?:[^\W\d]\w*|\d*)(?:\.\w+|\[\w+\])*")
_PERCENT = re.compile(r"%\(\w+\)[\d.]*[sdrf]|%[sd]\b")
_DOLLAR = re.compile(r"\$[a-z_]\w+|\$\{\w+\}")
_JINJA = re.compile(r"\{%.*?%\}|\{\{\s*\w[^{}]*\}\}")


def format_fields(text: str) -> list[str] | None:
    """The fields that `str.format` would fill, or None if it would fail on this text."""
    try:
        parsed = [field for field in Formatter().parse(text) if field[1] is not None]
    except ValueError:
        return None
    if not all(_FIELD.fullmatch(name or "") for _, name, _, _ in parsed):
        return None
    return [f"{{{name}{f'!{how}' if how else ''}{f':{form}' if form else ''}}}" for _, name, form, how in parsed]


def escaped(text: str, template: str, is_formatted: bool) -> str:
    """New text for a template, with the signs doubled that whatever fills the template would trip over."""
    if _takes_format(template, is_formatted) and format_fields(text) is None:
        kept = "|".join([r"\{[A-Za-z_][\w.]*\}", *map(re.escape, format_fields(template) or ())])
        text = re.sub(rf"({kept})|[{{}}]", lambda found: found[1] or found[0] * 2, text)
    if _takes_percent(template):
        text = re.sub(rf"(%%|{_PERCENT.pattern})|%", lambda found: found[1] or "%%", text)
    if _takes_dollar(template):
        text = re.sub(r"(\$[$A-Za-z_{])|\$", lambda found: found[1] or "$$", text)
    return text


def unescaped(template: str, is_formatted: bool) -> str:
    """A `str.format` template as the model would read it, apart from its fields: doubled braces stand once."""
    return re.sub(r"([{}])\1", r"\1", template) if _takes_format(template, is_formatted) else template


def broken_placeholder(old: str, new: str, is_formatted: bool) -> str | None:
    """Why the new text could not be filled as the old one was, if it could not."""
    kinds = [(PLACEHOLDER.findall(old), PLACEHOLDER.findall(new))]
    if _takes_format(old, is_formatted):
        if (fields := format_fields(new)) is None:
            return "it holds a brace that str.format cannot read"
        kinds.append((format_fields(old) or [], fields))
    else:
        kinds.append((_JINJA.findall(old), _JINJA.findall(new)))
    kinds += [(_PERCENT.findall(old), _PERCENT.findall(new))] * _takes_percent(old)
    kinds += [(_DOLLAR.findall(old), _DOLLAR.findall(new))] * _takes_dollar(old)
    for before, after in kinds:
        by_position = [name for name in ("{}", "%s", "%d") if before.count(name) != after.count(name)]
        if changed := {*before} ^ {*after} or by_position:
            return f"it drops or invents the placeholder {min(changed)}"
    return None


def _takes_format(text: str, is_formatted: bool) -> bool:
    fields = format_fields(text.replace("${", "{") if is_formatted else re.sub(r"\$\{\w+\}", "", text))
    return fields is not None and (is_formatted or bool(fields))


def _takes_percent(text: str) -> bool:
    return bool(_PERCENT.search(text)) and "%" not in _PERCENT.sub("", text.replace("%%", ""))


def _takes_dollar(text: str) -> bool:
    return bool(_DOLLAR.search(text)) and Template(text).is_valid() and not _takes_format(text, False)
