"""Which calls are probabilities, and which are named densities."""

import re

from latentia.distributions import find_families
from latentia.frontend import conventions
from latentia.frontend.conventions import NORMALS, is_greek, strip_font
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node
from latentia.frontend.syntax.rows import is_prose
from latentia.frontend.syntax.trees import split_arguments

ACCENT = re.compile(r"\\(hat|bar|tilde|check|d?dot|breve)\{(.*)\}")


def _strip_power(node: Node) -> Node:
    return node.base if isinstance(node, ast.Power) else node


def _find_family(alias: str) -> str | None:
    return next((family.name.removeprefix("multivariate ") for family in find_families(alias)), None)


def get_density_name(call: Node) -> str | None:
    """Return the name of the distribution family that `call` applies, if any."""
    head, *arguments = call.children
    stem, count = head.text, len(arguments)
    are_indices = [argument.bare and argument.text in conventions.INDICES for argument in arguments]
    if is_prose(stem):
        return _find_family(stem[6:-1])
    if stem in NORMALS:
        if count == 3 or (count == 2 and stem in NORMALS[:2] and call.text == ","):
            return None if stem == NORMALS[1] and all(are_indices) else "normal"  # N(i, j) is a count
        return "normal" if count == 2 and stem == NORMALS[0] and call.text in "|;" else None
    if stem in conventions.NORMAL_FUNCTIONS and count == 3 and head.bare and not is_greek(arguments[0].text):
        return "normal" if strip_font(_strip_power(arguments[-1]).text) in conventions.SPREADS else None
    if stem in conventions.UNIFORMS and call.text == "," and not any(are_indices):
        return "uniform"
    return _find_family(stem) if stem.startswith("\\") and re.search("[|;]", call.text) else None


def is_probability(call: Node) -> bool:
    if not isinstance(call, ast.Call) or len(call.children) < 2:
        return False
    stem, events = strip_font(ACCENT.sub(r"\2", _strip_power(call.head).text)), split_arguments(call)[0]
    first = events[0].children[0] if isinstance(events[0], (ast.Relation, ast.Run)) else events[0]
    if stem == conventions.GUIDE:  # q(j | i, l, m) is an alignment table
        positions = [a.bare and a.text in conventions.ALIGNMENT_ARGUMENTS for a in call.children[1:]]
        return not all(positions[len(positions) > 2 :])
    if stem == conventions.FUNCTIONAL_GUIDE:  # Q(θ) is an objective
        is_alone = len(call.children) == 2 and first.text in conventions.GUIDED_ALONE
        has_event = any(isinstance(event, ast.Relation) for event in events)
        return is_alone or has_event or strip_font(first.text).lower() in conventions.GUIDED
    if stem == conventions.DENSITY and re.search("[|;]", call.text):
        return not is_greek(strip_font(first.text)) and not isinstance(first, ast.Number)
    return stem in conventions.PROBABILITIES
