"""The search over the readings that a document leaves open for one goal."""

from collections import deque
from collections.abc import Iterator
from dataclasses import replace

from latentia.checker.attempts import Attempt, run_attempt
from latentia.checker.caveats import iter_reservations
from latentia.frontend.lowering.reading import ANY_MODEL, AS_MEANT, EXACT, UNBOUNDED
from latentia.frontend.semantics.environment import Environment
from latentia.frontend.semantics.goals import Goal
from latentia.verifier.claims import Reason

MAX_READINGS = 14
MAX_SOLVED_READINGS = 9  # of a goal for which equations must be solved
_CONTEXT_CHOICES = ("unfold", "values", "carry", "ahead", "responsibilities", "whole", EXACT)


def _iter_attempts(env: Environment, goal: Goal) -> Iterator[tuple[Attempt, bool]]:
    """Search breadth first from the default reading. The flag is set once all at distance 1 have been tried."""
    pending, seen = deque([dict[str, int]()]), set()
    for _ in range(MAX_SOLVED_READINGS if goal.premise else MAX_READINGS):
        choices = pending.popleft()
        attempt = run_attempt(env, goal, choices)
        for label, (count, taken) in sorted(attempt.reading.asked.items(), key=lambda item: item[0][:6] == "either"):
            for other in (choices | {label: n} for n in range(count) if n != taken and label not in choices):
                if (key := frozenset(other.items())) not in seen:
                    seen.add(key)
                    pending.append(other)
        if not choices and attempt.reading.uses_unconfirmed_line:
            pending.extendleft([{AS_MEANT: 1, "unfold": 1}] * bool(goal.premise) + [{AS_MEANT: 1}])
        if not choices and attempt.verdict.reason is Reason.INDEX_OUT_OF_RANGE:
            pending.appendleft({UNBOUNDED: 1})
        yield attempt, not any(len(other) == 1 for other in pending)
        if not pending:
            return


def _has_more_context(attempt: Attempt, first: Attempt) -> bool:
    """Whether `attempt` differs from `first` only in how much of the document it takes in."""
    changed = [label for label, taken in attempt.choices.items() if first.choices.get(label, taken) != taken]
    is_context = all(label.split()[0] in _CONTEXT_CHOICES for label in changed)
    return is_context and ("values" not in changed or attempt.has_literal_index)


def _rank_refutation(attempt: Attempt) -> tuple[bool, ...]:
    return not attempt.numeric, any(iter_reservations(attempt)), not attempt.choices.get("values")


def search_readings(env: Environment, goal: Goal) -> Attempt:
    """Return a reading under which `goal` holds, or else the likeliest one under which it fails."""
    tried, is_complete = list[Attempt](), False
    for attempt, is_complete in _iter_attempts(env, goal):  # noqa: B007
        if attempt.confirmed or attempt.verdict.kind == "unread":
            return attempt
        tried.append(attempt)
        stalled = sum(other.verdict.reason in (Reason.COST_LIMIT, Reason.UNSATISFIED_CONTEXT) for other in tried)
        if stalled > 1 or (len(tried) > 3 and all(other.is_opaque for other in tried)):
            break
    refuted = [attempt for attempt in tried if attempt.refuted and not attempt.choices.get(ANY_MODEL)]
    refuted = [attempt for attempt in refuted if attempt is refuted[0] or _has_more_context(attempt, refuted[0])]
    chosen = min(refuted, key=_rank_refutation) if len(refuted) > 1 else (refuted or tried)[0]
    near = (other for other in tried if len(other.reading.choices) < 2 and ANY_MODEL not in other.reading.choices)
    is_complete &= all(other.verdict.reason is not Reason.COST_LIMIT for other in near)
    is_complete &= tried[0].refuted or chosen.numeric
    return replace(chosen, exhaustive=is_complete, default=tried[0] if chosen is not tried[0] else None)
