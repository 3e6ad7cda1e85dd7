"""The AI SDK's ``useChat``: its requests, its UI messages and their stream."""
