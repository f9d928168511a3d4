"""Starting values for EM (`initializer.py`), and moves out of a local maximum (`split_merge.py`).

`inference/multistart.py` decides how many of each to try.
"""
