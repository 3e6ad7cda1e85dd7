"""What runs inside the servers of a cluster."""
