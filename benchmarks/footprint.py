"""Memory, small fits and start-up, each in a process of its own. A measure yields (title, value, limit, unit)."""

import os
import subprocess
import sys
import tempfile
import time

SETUP = """
import numpy as np
from latentia.estimators import GaussianHMM, GaussianMixture

def clusters(rows):
    X = np.random.default_rng(0).standard_normal((rows, 2))
    X[: rows // 3, 0] += 4
    X[-rows // 3 :, 1] += 5
    return X
"""
MEMORY = """
import psutil, threading
GaussianMixture(3, random_state=0).fit(clusters(20_000).astype("{0}"))
X, process = clusters(10_000_000).astype("{0}", copy=False), psutil.Process()
before = peak = process.memory_info().rss
fit = threading.Thread(target=GaussianMixture(3, random_state=0).fit, args=[X])
fit.start()
while fit.is_alive():
    peak = max(peak, process.memory_info().rss)
    fit.join(0.002)
print((peak - before) / 1e6)
"""
WARM = """
import statistics, timeit
X = clusters(300)
print(statistics.median(timeit.repeat(lambda: {}(3, random_state=0).fit(X), number=1, repeat=6)[1:]))
"""
ESTIMATORS = "GaussianMixture", "GaussianHMM"


def run_script(code, **environment):
    command = [sys.executable, "-c", SETUP + code]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | environment)
    if done.returncode or "Traceback" in done.stderr:
        raise RuntimeError(done.stderr)
    return done


def measure_memory():
    for dtype in "float64", "float32":
        megabytes = float(run_script(MEMORY.format(dtype)).stdout)
        yield f"memory beyond the data, default fit of 10M rows of {dtype}", megabytes, 200, "MB"


def measure_small_fits():
    for name in ESTIMATORS:
        yield f"{name}, default fit of 300 rows, warm", float(run_script(WARM.format(name)).stdout), 0.1, "s"


def measure_start_up():
    for name in ESTIMATORS:
        with tempfile.TemporaryDirectory() as empty:
            for which, limit in ("first-ever", 15), ("second", 3):
                start = time.perf_counter()
                done = run_script(f"{name}(3).fit(clusters(300))", NUMBA_CACHE_DIR=empty, LATENTIA_CACHE=empty)
                seconds = time.perf_counter() - start
                notice = ", says it is compiling" if "compiling" in done.stderr else ""
                yield f"{name}, {which} process{notice}", seconds, limit, "s"


MEASURES = {"memory": measure_memory, "small": measure_small_fits, "start-up": measure_start_up}
