"""Operating-system services. Nothing here knows about statistics."""
