"""Render results as text, HTML and plots."""
