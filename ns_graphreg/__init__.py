"""Registers splats of one place and merges them (Graph-GSReg)."""
