"""Timing, and Markdown tables of the results."""

import time


def time_call(call, min_repeats=1, budget=0.7):
    """The shortest time of as many calls as fit in the budget, and the result."""
    times = []
    while len(times) < min_repeats or (sum(times) + times[-1] < budget and len(times) < 10):
        start = time.perf_counter()
        result = call()
        times.append(time.perf_counter() - start)
    return min(times), result


def print_row(*cells):
    print("|", " | ".join(cells), "|", flush=True)


def print_header(*cells):
    print()
    print_row(*cells)
    print_row(*["---"] * len(cells))


def format_ms(seconds):
    return f"{seconds * 1e3:.1f}" if seconds < 0.1 else f"{seconds * 1e3:.0f}"


def format_ratio(value, target):
    return f"{value:.1f}×" + ("" if value >= target else " (missed)")
