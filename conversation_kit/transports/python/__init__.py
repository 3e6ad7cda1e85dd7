"""What ``chat`` needs to turn a call from Python into a request, and to wait for its run."""
