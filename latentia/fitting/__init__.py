"""The implementation of `latentia.fit`. Start with pipeline.py."""
