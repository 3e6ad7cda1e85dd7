"""Getting a run's log to everyone who watches its thread, in any process."""
