"""Rough places for a collection, from matches between its photos and the views of the reference."""
