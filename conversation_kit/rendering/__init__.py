"""Conversations as HTML, and as files for people to keep."""
