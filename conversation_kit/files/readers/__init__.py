"""Turning a file's bytes into what a model can read.

This runs in a process of its own (see ``files.converting``), and imports nothing of Django.
"""
