"""Who may do what to a thread. Every transport, route and admin view asks ``policy``."""
