"""Threads, event loops and tasks, and getting from one to another."""
