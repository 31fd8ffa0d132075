"""Drives one stream through the stages."""
