"""E-steps on data in shards (`parts.py`, `e_step.py`), and their journal (`checkpoints.py`).

The pools that hold shards are in `runtime/shards.py` and `runtime/cluster.py`.
"""
