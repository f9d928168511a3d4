"""The aligners' compiled E-steps. Start with `by_column.py` (IBM 1), then `hmm_recursions.py`."""
