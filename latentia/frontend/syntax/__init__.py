"""LaTeX in, an abstract syntax tree out."""
