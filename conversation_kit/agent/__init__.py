"""Calling the site's agent for one run: what it is given, and what it says."""
