"""Extraction: files in, segments of mathematics out, by the parser of each format."""
