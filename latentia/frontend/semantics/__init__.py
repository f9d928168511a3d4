"""Name resolution, type inference and the classification of statements."""
