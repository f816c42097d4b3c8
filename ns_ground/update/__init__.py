"""`--update`: trains the placed photos into the reference."""
