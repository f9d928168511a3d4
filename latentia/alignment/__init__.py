"""Word alignment. Start with `aligner.py`; `directed.py` and `agreement.py` train, and `kernels/` has the E-steps."""
