"""Stores repeated objects once and renders them instanced (InstGS)."""
