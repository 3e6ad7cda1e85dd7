"""Threads in files: ``schema`` is the format, and the other modules write, read and store it."""
