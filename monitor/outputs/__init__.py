"""Tells people and other programs what the streams have found.

printing.py makes JSON lines and terminal text, metrics.py serves Prometheus from the counts in meter.py, and
alertmanager.py posts alerts. All of them take their sentences from words.py, and their labels from labels.py.
"""
