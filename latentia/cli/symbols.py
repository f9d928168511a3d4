"""`latentia symbols`."""

import argparse
import json
from dataclasses import asdict
from pathlib import Path

from latentia.api.checking import load_segments
from latentia.checker.symbols import SymbolReport, list_symbols
from latentia.frontend.source.project import LATEX_SUFFIXES
from latentia.reports.check_report import format_location


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="LaTeX, Markdown or a notebook")
    parser.add_argument("--json", action="store_true", help="print the symbols as JSON")
    parser.add_argument("--given", action="append", default=[], metavar="TEX", help="a fact to take as given")
    parser.add_argument("--encoding", help="the encoding of files that are not Unicode, such as cp1251 or shift_jis")


def run(options: argparse.Namespace) -> int:
    symbols = list_symbols(load_segments(options.file, None, options.given, options.encoding))
    if options.json:
        print(json.dumps({"path": options.file, "symbols": [asdict(symbol) for symbol in symbols]}))
    else:
        for symbol in symbols:
            print(_format_symbol(symbol, options.file))
    return 0


def _format_symbol(symbol: SymbolReport, path: str) -> str:
    """Return the location and the evidence as a comment, then the annotation, in the comment syntax of its file."""
    is_latex = Path(symbol.file or path).suffix.lower() in LATEX_SUFFIXES
    template = "% {}" if is_latex else "<!-- {} -->"
    lines = f"{format_location(path, symbol)}: {symbol.evidence}", f"latentia: {symbol.annotation}"
    return "\n".join(map(template.format, lines))
