"""The checker: tests each statement of a document, and decides its verdict."""
