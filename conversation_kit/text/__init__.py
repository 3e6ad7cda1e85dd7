"""Making any text or value safe to store and to encode."""
