"""Finding threads by their words, with the same results on every database."""
