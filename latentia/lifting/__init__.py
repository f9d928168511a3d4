"""Lifting: translate a traced call of a Pyro program into a symbolic joint density, a `derivations.program.Program`.

`tracing.py` records one execution, `loop_rolling.py` groups its sites into loops, `interpreter.py` turns the recorded
torch operations into terms, and `assembly.py` builds the `Program`. `lift.py` is the entry point.
"""
