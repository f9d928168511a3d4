"""Numerical tests of EM steps: a user's code against the derived step (assertions.py), and the derived formulas
against Pyro and the compiled engine (verification.py)."""
