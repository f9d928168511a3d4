"""The front end of the checker: a document in, claims out."""
