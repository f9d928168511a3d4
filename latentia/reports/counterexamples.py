"""The counterexample of a step, as text."""

from latentia.checker.steps import CheckedStep


def format_counterexample(step: CheckedStep) -> str:
    """Return the values in `step.witness` on one line."""
    values = {name: value for name, value in step.witness.items() if name not in ("left", "right", "then")}
    text = ", ".join(f"{name} = {value}" for name, value in values.items())
    if isinstance(then := step.witness.get("then"), dict):
        text += "; then " + ", ".join(
            f"{name} = {value}" for name, value in then.items() if name not in ("left", "right")
        )
    return text
