"""`read` annotations, which restate the next formula in standard notation."""

from collections import deque
from dataclasses import replace

from latentia.checker.verdicts import Code, Finding
from latentia.frontend.semantics.statements import Link
from latentia.frontend.source.segments import Segment
from latentia.frontend.syntax import ast
from latentia.frontend.syntax.ast import Node
from latentia.frontend.syntax.trees import format_relation


def _abstract_names(node: Node, numbers: dict[tuple[str, str], int]) -> object:
    """Return the structure of `node`, with each name replaced by its number in order of first occurrence."""
    children = tuple(_abstract_names(child, numbers) for child in node.default_children)
    if isinstance(node, (ast.Symbol, ast.UnknownMacro)):
        return numbers.setdefault((node.text, node.tag), len(numbers)), children
    if isinstance(node, ast.Application):
        return node.text, children
    return children[0] if isinstance(node, ast.Choice) else (type(node), node.text, children)


def is_renaming(source: Link, restated: Link) -> bool:
    a, b = (ast.List(link.goal.left, link.goal.right, text=link.goal.sign) for link in (source, restated))
    return _abstract_names(a, {}) == _abstract_names(b, {})


class Restatements:
    """The restated links that wait for the links of the next formula, which they match in order."""

    def __init__(self) -> None:
        self.pending = deque[tuple[Link, Finding]]()
        self.target: Segment | None = None

    def add_restatement(self, link: Link, finding: Finding) -> None:
        if self.target:
            self.pending.clear()
        self.pending.append((link, finding))
        self.target = None

    def apply_restatement(self, link: Link, finding: Finding) -> Finding:
        """A restatement decides an open step only if it is a renaming. Otherwise it gives at most a warning."""
        self.target = self.target or link.chain.segment
        if not self.pending or self.target is not link.chain.segment:
            return finding
        restated, outcome = self.pending.popleft()
        if finding.verdict not in ("undecided", "unread") or not (outcome.confirmed or outcome.verdict == "wrong"):
            return finding
        text = format_relation(restated.goal.left, restated.goal.sign, restated.goal.right)
        if is_renaming(link, restated):
            return replace(outcome, assumes=(*outcome.assumes, f"it reads as {text}"))
        if outcome.confirmed:
            return finding
        message = f"its restatement {text} fails: {outcome.message}"
        return replace(finding, code=Code.RESTATEMENT_FAILS, message=message, witness=outcome.witness)
