"""`latentia align` beside fast_align and eflomal on the Hansards: whole processes, warm.

    python benchmarks/alignment.py DIRECTORY [--no-peers]

DIRECTORY holds hansards/ with train.fr-en.gz, test.fr-en and test.gold; docs/aligning.md says where they are published.
systran-align wraps fast_align. It trains both directions and prints no links, so half its time stands for one.
"""

import argparse
import gzip
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from environments import get_peer_python

from latentia.api.aligning import score, symmetrise

MODELS = "", "-d -o -v", "--model hmm"
FAST_ALIGN = """
import sys, systran_align
on = dict.fromkeys(["favor_diagonal", "optimize_tension", "variational_bayes"], bool(sys.argv[2]))
systran_align.generate_alignment_probabilities(sys.argv[1], "forward", "reverse", **on)
"""
# A child's peak memory counts its parent's at the fork, so a small process stands between.
PEAK = """
import resource, subprocess, sys
subprocess.run(sys.argv[2:], stdout=open(sys.argv[1], "w"), check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / (1e6 if sys.platform == "darwin" else 1e3))
"""


class ProcessResult(NamedTuple):
    seconds: float
    megabytes: float
    error_rate: float | None = None

    def __str__(self):
        error_rate = "" if self.error_rate is None else f"{self.error_rate:.2%}"
        return f"{error_rate} | {self.seconds:.1f} s | {self.megabytes:.0f} MB"


def measure_process(*command, **environment):
    began = time.perf_counter()
    done = subprocess.run(
        [sys.executable, "-c", PEAK, "links", *command], capture_output=True, text=True, env=os.environ | environment
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    return ProcessResult(time.perf_counter() - began, float(done.stdout))


def run_latentia(corpus, flags, gold, **environment):
    run = measure_process(sys.executable, "-m", "latentia", "align", "-i", corpus, *flags.split(), **environment)
    return run._replace(error_rate=score("links", gold).error_rate)


def run_peer(corpus, flags, gold):
    """Its name and its run. eflomal is given the best of its two directions and their symmetrisations."""
    if flags != "--model hmm":
        run = measure_process(get_peer_python("systran-align"), "-c", FAST_ALIGN, corpus, flags)
        return "fast_align", run._replace(seconds=run.seconds / 2)
    run = measure_process(
        Path(sys.executable).with_name("eflomal-align"), "--overwrite", "-i", corpus, "-f", "forward", "-r", "reverse"
    )
    both = [symmetrise("forward", "reverse", method) for method in ("intersection", "grow-diag-final-and")]
    return "eflomal", run._replace(
        error_rate=min(score(links, gold).error_rate for links in ("forward", "reverse", *both))
    )


def main(hansards, peers):
    gold, test = hansards / "test.gold", (hansards / "test.fr-en").read_bytes()
    with gzip.open(hansards / "train.fr-en.gz") as file:
        train = file.readlines()
    small, tenth, full = sizes = "1,000", "23,000", f"{len(train):,}"
    for size in sizes:
        Path(size).write_bytes(test + b"".join(train[: int(size.replace(",", ""))]))

    print("| training pairs | flags | error rate | time | memory | peer | error rate | time | memory | times faster |")
    print("|---" * 10 + "|")
    runs, links = {}, {}
    for flags in MODELS:
        run_latentia(small, flags, gold)  # compiles
        for size in sizes:
            run = runs[size, flags] = run_latentia(size, flags, gold)
            links[size, flags], beside = Path("links").read_bytes(), " | | | |"
            has_peer = peers and (flags == "--model hmm" or get_peer_python("systran-align"))
            if has_peer and (size == full or (size, flags) == (small, "--model hmm")):
                name, theirs = run_peer(size, flags, gold)
                beside = f"{name} | {theirs} | {theirs.seconds / run.seconds:.1f}"
            print(f"| {size} | `{flags or ' '}` | {run} | {beside} |", flush=True)

    growth = Path(full).stat().st_size / Path(tenth).stat().st_size
    print(
        f"\n| flags | time, for {growth:.1f} times the text | memory | time on one thread | same links on one thread |"
    )
    print("|---" * 5 + "|")
    for flags in MODELS:
        less, more, single = (
            runs[tenth, flags],
            runs[full, flags],
            run_latentia(full, flags, gold, NUMBA_NUM_THREADS="1"),
        )
        same = "yes" if Path("links").read_bytes() == links[full, flags] else "NO"
        ratios = f"× {more.seconds / less.seconds:.1f} | × {more.megabytes / less.megabytes:.1f}"
        print(f"| `{flags or ' '}` | {ratios} | {single.seconds:.1f} s | {same} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=lambda path: Path(path).resolve())
    parser.add_argument("--no-peers", dest="peers", action="store_false", help="the peers take most of the time")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        main(options.directory / "hansards", options.peers)
