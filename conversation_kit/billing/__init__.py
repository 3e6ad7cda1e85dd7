"""What was used, and who pays for it."""
