"""What ``consumers.ChatConsumer`` needs besides AG-UI."""
