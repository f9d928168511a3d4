"""Numerical inference. Start with problem.py and em.py; plans/ runs the derived M-step, and engines/ the E-step."""
