"""Chunks in, records out. Start at reader.py."""
