"""Splat files, captures and runs."""
