"""Check a hand derivation, derive a Gaussian mixture's EM, fit it to Fisher's irises, and verify the fit's code."""

from pathlib import Path

from sklearn.datasets import load_iris

import latentia


def print_section(title: str, result: object) -> None:
    print(f"\n=== {title} ===\n\n{result}", flush=True)


print_section("A hand derivation with one error", latentia.check(Path(__file__).with_name("notes.tex")))
print_section("The EM updates of a Gaussian mixture", latentia.derive("gmm").only("statistics", "M-step", "update"))
print_section("Three components for 150 irises", latentia.fit("gmm", load_iris(as_frame=True).data, 3))
print_section("Three routes, one answer", agreement := latentia.verify("gmm"))
raise SystemExit(not agreement.ok)
