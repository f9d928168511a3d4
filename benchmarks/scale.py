"""Fits beyond memory, on a cluster and from a checkpoint, as Markdown tables.

    python benchmarks/scale.py [--gigabytes 4] [table] [cluster] [checkpoints]

The table is written twice to the temporary directory, one copy at a time. The cluster runs on this machine's loopback.
"""

import argparse
import json
import pickle
import subprocess
import sys
import tempfile
import time
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from distributed import Client, LocalCluster
from pyarrow import parquet
from reporting import format_ms, format_ratio, print_header, print_row, time_call
from workloads import STEPS, generate_case

import latentia
from latentia.runtime.cluster import DaskShardPool

D, K, GROUP = 16, 5, 1 << 20
MEANS = np.random.default_rng(0).normal(size=(K, D)) * 1.2
MONITORED_FIT = """
import json, sys, threading, time
import numpy as np, psutil, latentia

def watch(process=psutil.Process()):
    global peak
    while True:
        memory = process.memory_info()
        peak = max(peak, memory.rss - memory.shared)  # without the pages of files, which the system can drop
        time.sleep(0.005)

peak, path, start = 0, sys.argv[1], time.perf_counter()
threading.Thread(target=watch, daemon=True).start()
fit = latentia.fit("gmm", np.load(path, mmap_mode="r") if path.endswith(".npy") else path, int(sys.argv[2]))
print(json.dumps([peak, time.perf_counter() - start, fit.n_iter, fit.converged, fit.params["means"].tolist()]))
"""


def draw_points(seed, rows=GROUP):
    rng = np.random.default_rng([1, seed])
    return rng.standard_normal((rows, D)) + MEANS[rng.integers(K, size=rows)]


def write_array(path, groups):
    out = np.lib.format.open_memmap(path, "w+", float, (groups * GROUP, D))
    for seed in range(groups):
        out[seed * GROUP : (seed + 1) * GROUP] = draw_points(seed)
    out.flush()


def write_parquet(path, groups):
    """As pandas would: snappy, in groups of 2²⁰ rows."""
    names = [f"x{n}" for n in range(D)]
    with parquet.ParquetWriter(path, pa.schema([(name, pa.float64()) for name in names])) as file:
        for seed in range(groups):
            file.write_table(pa.table(list(draw_points(seed).T.copy()), names))


def measure_table(options):
    groups = max(1, round(options.gigabytes * 2**30 / (8 * D * GROUP)))
    print_header(
        f"default fit of {groups * GROUP:,} × {D}, K={K}, full",
        *("file, GB", "anonymous memory, MB (1000)", "seconds", "steps", "worst error of a mean"),
    )
    latentia.fit("gmm", draw_points(0, 20_000), K)  # compiling is measured elsewhere
    for title, name, write in ("memory map", "x.npy", write_array), ("Parquet", "x.parquet", write_parquet):
        with tempfile.TemporaryDirectory() as directory:
            write(path := Path(directory, name), groups)
            size = path.stat().st_size
            printed = subprocess.run(
                [sys.executable, "-c", MONITORED_FIT, path, str(K)], stdout=subprocess.PIPE, check=True
            )
        peak, seconds, steps, converged, means = json.loads(printed.stdout)
        error = np.abs(np.array(means)[:, None] - MEANS).max(2).min(0).max()
        memory = f"{peak / 1e6:.0f}" + " (missed)" * (peak >= 1e9)
        steps = f"{steps}" + ", not converged" * (not converged)
        print_row(title, f"{size / 1e9:.2f}", memory, f"{seconds:.1f}", steps, f"{error:.4f}")


def make_mixture_job():
    chunks = latentia.Shards([partial(draw_points, seed, 200_000) for seed in range(12)])
    start = {"weights": np.full(16, 1 / 16), "means": draw_points(99, 16), "covariances": np.eye(D)}
    return "mixture, N=2.4M, D=16, K=16, full", partial(fit_plain_em, "gmm", chunks, 16, init=start)


def make_chain_job():
    case = generate_case(STEPS["hmm-64"])
    start = {"start": case.weights, "transition": case.transitions, "probs": case.emissions}
    data = np.tile(case.X[:, 0], 12), np.tile(case.lengths, 12)
    return "chain, 2400×500, K=64, 100 symbols", partial(fit_plain_em, "hmm", *data, 64, init=start)


def make_alignment_job():
    rng, odds = np.random.default_rng(0), 1 / np.arange(1, 501)
    words = rng.choice(500, (100_000, 25), p=odds / odds.sum())
    pairs = [(" ".join(map(str, each)), " ".join(map(str, each[::-1]))) for each in words.tolist()]
    return "alignment, 100k pairs of 25 words, IBM 2", lambda client: latentia.align(pairs, model="ibm2", client=client)


def fit_plain_em(*args, **options):
    return latentia.fit(*args, max_iter=5, tol=0, accelerate=False, **options)


def time_e_steps(job, client):
    """The time from the start of each E-step to the start of the next, and the bytes out and back for one shard."""
    starts, sizes, reduce_shards = [], [], DaskShardPool.reduce_shards

    def record_e_step(self, function, merge):
        starts.append(time.perf_counter())
        result = reduce_shards(self, function, merge)
        sizes[:] = function, result
        return result

    DaskShardPool.reduce_shards = record_e_step
    try:
        result = job(client=client)
    finally:
        DaskShardPool.reduce_shards = reduce_shards
    return np.median(np.diff(starts)[1:]), [len(pickle.dumps(each)) for each in sizes], result.history


def measure_cluster(options):
    print_header("EM step on Dask", "1 worker, ms", "2 workers, ms", "gain (1.6×)", "kB out", "kB back", "results")
    jobs, results = [make_mixture_job(), make_chain_job(), make_alignment_job()], []
    for count in 1, 2:
        ports = {"host": "127.0.0.1", "dashboard_address": None, "worker_dashboard_address": "127.0.0.1:0"}
        with LocalCluster(n_workers=count, threads_per_worker=1, **ports) as workers, Client(workers) as client:
            results.append([time_e_steps(job, client) for _, job in jobs])
    for (title, _), (one, sizes, history), (two, _, again) in zip(jobs, *results, strict=True):
        verdict = "agree" if np.allclose(history, again, rtol=1e-9, atol=0) else "DIFFER"
        print_row(
            title,
            format_ms(one),
            format_ms(two),
            format_ratio(one / two, 1.6),
            *(f"{size / 1e3:.0f}" for size in sizes),
            verdict,
        )


def measure_checkpoints(options):
    print_header(f"2,000,000 × {D}, K={K}, full", "seconds", "log-likelihood per row")
    x = draw_points(0, 2_000_000)

    def fit_batches():
        fit = latentia.fit("gmm", x[:10_000], K)
        for batch in np.split(x, 200)[1:]:
            fit = latentia.partial_fit(fit, batch)
        return fit

    latentia.fit("gmm", x[:20_000], K)
    with tempfile.TemporaryDirectory() as directory:
        saving = partial(latentia.fit, "gmm", x, K, checkpoint=Path(directory, "journal"))
        for title, call in (
            ("default fit", partial(latentia.fit, "gmm", x, K)),
            ("with a checkpoint", saving),
            ("resumed at its end", saving),
            ("partial_fit, one pass in 200 batches", fit_batches),
        ):
            seconds, fit = time_call(call, budget=0)
            print_row(title, f"{seconds:.2f}", f"{fit.score(x) / len(x):.5f}")


def main():
    measures = {
        measure.__name__.removeprefix("measure_"): measure
        for measure in (measure_table, measure_cluster, measure_checkpoints)
    }
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(measures))
    parser.add_argument("--gigabytes", type=float, default=4, help="of the table")
    options = parser.parse_args()
    if unknown := set(options.names) - measures.keys():
        parser.error(f"no such measure: {', '.join(sorted(unknown))}")
    warnings.filterwarnings("ignore", "not converged")
    for name in options.names or measures:
        measures[name](options)


if __name__ == "__main__":
    main()
