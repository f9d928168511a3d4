"""From a Pyro program to a verified derivation, and on to a cached plan. Start at `driver` and `model_registry`."""
