"""E-step engines. `fast/` has the compiled kernels; the modules here are general rather than fast.

`dense.py` runs any first-order structure, `pyro_engine.py` enumerates the program itself, `generalised.py` fits a
program that cannot be lifted, and `brute_force.py` is the high-precision oracle for validating plans.
"""
