"""AG-UI: the format of the socket's frames, and an endpoint of its own over HTTP."""
