"""Macros from the configuration of MathJax, KaTeX, MyST, Quarto, Pandoc, bookdown and Jekyll. None of it is run."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

lazy import yaml

from latentia.frontend.source.macros import format_definition
from latentia.frontend.source.project import IncludeError, list_parent_directories

# For the file that marks the top of each kind of site, the other files there that may define macros.
_SITE_FILES = {
    "_quarto.yml": (),
    "_quarto.yaml": (),
    "myst.yml": (),
    "mkdocs.yml": ("docs/*/*ath[jJ]ax*.js", "docs/*/*katex*.js"),
    "conf.py": ("_static/*ath[jJ]ax*.js",),
    "_config.yml": ("_includes/*.html", "_includes/*/*.html", "_layouts/*.html", "assets/js/*ath[jJ]ax*.js"),
    "_bookdown.yml": ("index.Rmd",),
    "_output.yml": ("index.Rmd",),
    "_site.yml": (),
}
MACRO_SYNTAX = re.compile(r"[mM]acros|newcommand|DeclareMathOperator|\\def\b")
_INCLUDE_KEY = re.compile(r"header|include|preamble|before.body|javascript|metadata-files|extends")
_STRING = r"""r?(?:"(?:[^"\\\n]|\\.)*+"|'(?:[^'\\\n]|\\.)*+')"""
_SCRIPT_ENTRY = re.compile(
    rf"(?:\s|,|//.*|#.*|/\*[\s\S]{{0,2000}}?\*/)*+(?P<name>\w+|{_STRING})\s*:\s*"
    rf"(?:(?P<text>{_STRING})|\[\s*(?P<body>{_STRING})\s*(?:,\s*(?P<count>\d)\s*)?(?:,\s*(?P<default>{_STRING})\s*)?,?\s*\])"
)


class Metadata(NamedTuple):
    latex: str  # the definitions
    file_names: list[str]  # the files that it includes


def find_site_files(path: Path) -> tuple[Path, list[Path]]:
    """Return the top directory of the site that holds `path`, and the site's files that may define macros."""
    for directory in list_parent_directories(path):
        if markers := [name for name in _SITE_FILES if (directory / name).is_file()]:
            patterns = [pattern for name in markers for pattern in (name, *_SITE_FILES[name])]
            return directory, [file for pattern in patterns for file in sorted(directory.glob(pattern))]
    return path.parent, []


def parse_script_macros(script: str) -> str:
    r"""Return as LaTeX the entries of each `macros: {...}` literal in JavaScript or Python source.

    >>> print(parse_script_macros(r'tex: {macros: {R: "\\mathbb{R}", sq: ["#1^2", 1]}}'))
    \newcommand{\R}{\mathbb{R}}
    \newcommand{\sq}[1]{#1^2}
    """
    definitions, offset = [], 0
    for table in re.finditer(r"""\b[mM]acros["']?\]?\s*[:=]\s*\{""", script):
        offset = max(offset, table.end())
        while entry := _SCRIPT_ENTRY.match(script, offset):
            name, body = _parse_string(entry["name"]), _parse_string(entry["text"] or entry["body"])
            default = _parse_string(entry["default"]) if entry["default"] else None
            definitions.append(_format_entry(name, body, default))
            offset = entry.end()
    return "\n".join(definitions)


def _parse_string(literal: str) -> str:
    if literal[-1] not in "\"'":
        return literal
    return literal[2:-1] if literal[0] == "r" else re.sub(r"""\\([\\"'])""", r"\1", literal[1:-1])


def _format_entry(name: str, body: str, default: str | None = None) -> str:
    parameter_count = max(map(int, re.findall(r"#(\d)", body)), default=0)
    return format_definition("\\" + name.removeprefix("\\"), body, parameter_count, default)


def parse_metadata(text: str) -> Metadata:
    """Read the macros and the includes of a YAML configuration file or front matter."""
    if not ("\\" in text or MACRO_SYNTAX.search(text) or _INCLUDE_KEY.search(text)):
        return Metadata("", [])
    try:
        root = yaml.compose(text, yaml.SafeLoader)
        entries = list(_walk_nodes(root, (), set())) if root else []
    except (yaml.YAMLError, RecursionError) as error:
        if MACRO_SYNTAX.search(text):
            raise IncludeError("it is not valid YAML") from error
        return Metadata("", [])
    definitions, file_names = [], []
    for keys, values in entries:
        keys = keys[:-1] if keys[-1:] == ("macro",) else keys  # MyST's long form
        if len(keys) > 1 and (keys[-2].lower() == "macros" or (keys[-2] == "math" and keys[-1].startswith("\\"))):
            definitions += [_format_entry(keys[-1], values[0], *values[2:3])]
        elif any(map(_INCLUDE_KEY.search, keys)):
            for value in values:
                if re.fullmatch(r"[^\s:\\]+\.(tex|sty|html|js|ya?ml|q?md)", value):
                    file_names.append(value)
                else:
                    definitions += [parse_script_macros(value), value]
    return Metadata("\n".join(definitions), file_names)


def _walk_nodes(
    node: yaml.Node, keys: tuple[str, ...], visited: set[int]
) -> Iterator[tuple[tuple[str, ...], list[str]]]:
    """Yield the key path and the strings of each scalar or list of scalars. An alias is not followed twice."""
    if id(node) in visited:
        return
    visited.add(id(node))
    if isinstance(node.value, str):
        yield keys, [node.value]
    elif node.tag.endswith(":map") or any(isinstance(item, tuple) for item in node.value):
        for key, value in node.value:
            yield from _walk_nodes(value, (*keys, key.value if isinstance(key.value, str) else ""), visited)
    elif node.value and all(isinstance(item.value, str) for item in node.value):
        yield keys, [item.value for item in node.value]
    else:
        for item in node.value:
            yield from _walk_nodes(item, keys, visited)
