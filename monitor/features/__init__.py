"""Turns records into samples, which are what a detector scores.

A row of a table is a sample as it stands. A log's records are counted in windows of time or in sessions, and each
window or session is a sample. Start at sampler.py.
"""
