"""The chat page, and the HTTP routes behind it."""
