"""Virtual environments for the peers that have no build for Python 3.15. Run as a script, it creates them all."""

import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# The Python versions to try, newest first. For dynamax the limit is its dependency dm-tree.
PYTHON_VERSIONS = {"dynamax": ("3.14", "3.13", "3.12"), "systran-align": ("3.11", "3.10")}


def find_interpreter(versions):
    """Return the path of the first of `versions` that runs, or None. A version manager's shim may exist and fail."""
    paths = filter(None, (shutil.which(f"python{version}") for version in versions))
    return next((path for path in paths if not subprocess.run([path, "-V"], capture_output=True).returncode), None)


@cache
def get_peer_python(package):
    """Return the Python of an environment that has `package`, creating it once, or None if none can be created."""
    directory, versions = ROOT / f".venv-{package}", PYTHON_VERSIONS[package]
    python, marker = directory / "bin" / "python", directory / "installed"
    if not marker.exists():
        if (interpreter := find_interpreter(versions)) is None:
            print(f"{package} is skipped: it needs Python {' or '.join(versions)} on PATH", file=sys.stderr)
            return None
        subprocess.run([interpreter, "-m", "venv", "--clear", directory], check=True)
        # dynamax imports SciPy without declaring it.
        subprocess.run([python, "-m", "pip", "install", "--quiet", package, "scipy"], check=True)
        marker.touch()
    return python


if __name__ == "__main__":
    for package in PYTHON_VERSIONS:
        get_peer_python(package)
