"""From an AST and its environment to a claim for the verifier."""
