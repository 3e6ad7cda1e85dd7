"""The ways in. Each decodes, authenticates and encodes, and holds none of the rules."""
