"""Gathers records into tumbling windows of event time, or into sessions.

plan.py chooses the width. clock.py follows the time of one input, wall.py relates it to the wall clock, and
watermark.py says from those when a window may close. windows.py and sessions.py say which sample a record belongs to,
and aggregates.py what a sample holds.
"""
