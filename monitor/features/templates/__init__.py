"""A template is what the messages from one statement in a program have in common.

Messages are first masked one by one. They are then grouped: as they come for series (online.py), or all at once for a
density model's catalogue and for `inspect` (templates.py).
"""
