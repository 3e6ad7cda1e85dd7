"""Threads in files: ``schema`` is the format, ``exporting`` writes it, ``importing`` reads it."""
