"""Replaces `<!-- keys -->` by every task's config keys, from its dataclass and docstring."""

import re
from dataclasses import fields, is_dataclass
from typing import Any, Literal, get_args, get_origin, get_type_hints

from docstring_parser import parse
from markdown_tables import write_table

from co_nystrom_lightning.config import RunConfig
from co_nystrom_lightning.config.keys import default_of
from co_nystrom_lightning.errors import flag
from co_nystrom_lightning.tables import TableOptions
from co_nystrom_lightning.tasks import TASKS

__all__ = ["on_page_markdown", "prose", "value"]

_SHARED = {RunConfig: "Shared keys", TableOptions: "Table options"}


def on_page_markdown(markdown: str, **_: Any) -> str:
    if "<!-- keys -->" not in markdown:
        return markdown
    sections = [f"## {title}\n\n{_table(cls, _described(cls))}" for cls, title in _SHARED.items()]
    sections += [f"## `{name}`\n\n{_task(entry.config)}" for name, entry in TASKS.items()]
    return markdown.replace("<!-- keys -->", "\n".join(sections))


def prose(text: str) -> str:
    """A help text as Markdown, where a bare `<unk>` would vanish."""
    return re.sub(r"(?<![\w`])(<[^>]*>|--[a-z][a-z-]*)", r"`\g<0>`", text)


def value(default: object) -> str:
    if default in (None, [], ""):
        return ""
    if isinstance(default, bool):
        return "on" if default else "off"
    return f"`{' '.join(map(str, default)) if isinstance(default, list) else default}`"


def _task(cls: type[RunConfig]) -> str:
    own: dict[str, str] = {}
    for owner in reversed(cls.__mro__):
        if is_dataclass(owner) and owner not in _SHARED:
            own |= _described(owner)
    own = {key: text for key, text in own.items() if key not in cls.left_out}
    shared = {
        f.name: default_of(f) for base in _SHARED if issubclass(cls, base) for f in fields(base)
    }
    for field in fields(cls):
        if field.name not in shared | own and field.name not in cls.left_out:
            raise ValueError(f"Expected the docstring of {cls.__name__} to describe {field.name}.")

    changed = [
        f"`{flag(field.name)}` {value(default_of(field))}"
        for field in fields(cls)
        if field.name not in own.keys() | cls.left_out and default_of(field) != shared[field.name]
    ]
    facts = {
        "Also takes": [
            f"the [{title.lower()}](#{title.lower().replace(' ', '-')})"
            for base, title in _SHARED.items()
            if issubclass(cls, base)
        ],
        "But not": [f"`{flag(key)}`" for key in shared if key in cls.left_out],
        "Other defaults": changed,
        "Choices of `--model`": [f"`{name}`" for name in cls.mechanisms],
    }
    lines = [f"- **{name}:** {', '.join(items)}.\n" for name, items in facts.items() if items]
    return (_table(cls, own) + "\n" if own else "") + "".join(lines)


def _described(cls: type) -> dict[str, str]:
    return {key.arg_name: key.description or "" for key in parse(cls.__doc__ or "").params}


def _table(cls: type, described: dict[str, str]) -> str:
    defaults, hints = {field.name: default_of(field) for field in fields(cls)}, get_type_hints(cls)
    rows = []
    for key, text in described.items():
        if get_origin(hints[key]) is Literal:
            text += f" One of {', '.join(map(value, get_args(hints[key])))}."
        rows.append([f"`{flag(key)}`", value(defaults[key]), prose(text)])
    if not any(default for _, default, _ in rows):
        return write_table(["Flag", "Meaning"], [(name, text) for name, _, text in rows])
    return write_table(["Flag", "Default", "Meaning"], rows)
