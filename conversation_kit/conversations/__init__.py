"""Reading and writing a thread's conversation, wherever the site keeps it."""
