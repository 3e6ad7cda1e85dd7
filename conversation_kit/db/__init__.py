"""How the kit talks to its database."""
