"""The exceptions whose messages are addressed to users."""


class InputError(ValueError):
    """A document, table, model or option that cannot be used. The command prints it and exits with 2."""


class ConsistencyError(RuntimeError):
    """Latentia's own derivation, compiled plan or EM step failed a check, so no result is returned."""
