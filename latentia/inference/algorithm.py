"""The interface of an iterative algorithm. EM, variational Bayes, the samplers and the aligners all implement it."""

from collections.abc import Iterator
from typing import Protocol


class Algorithm[Start, State](Protocol):
    """An algorithm holds the model and the data. Everything that changes between iterations is in its state."""

    def init(self, start: Start, /) -> State:
        """Return the state before the first iteration, from the initial values `start`."""
        ...

    def step(self, state: State, /) -> State:
        """Return the state after one more iteration."""
        ...


def iter_states[Start, State](algorithm: Algorithm[Start, State], state: State) -> Iterator[State]:
    """Yield the state after each iteration that follows `state`, until the caller stops."""
    while True:
        state = algorithm.step(state)
        yield state
