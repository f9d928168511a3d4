import os
import signal

os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("OMP_NUM_THREADS", "1")  # the workers fill the cores, and idle threads spin


def pytest_configure(config):
    # Compiled derivations are shared by all workers and subprocesses, and kept out of the user's own cache.
    os.environ["LATENTIA_CACHE"] = str(config.rootpath / ".pytest_cache" / "plans")
    # A background job ignores SIGINT, and the processes that the Ctrl-C tests interrupt would inherit that.
    if signal.getsignal(signal.SIGINT) is signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
