"""Follows files through rotation, truncation, compression and restarts, and reads each line once.

A file is identified by a fingerprint of its content, not by its name or inode (`cursor.py`). Every few seconds, and
after a file event, the directories are listed (`listing.py`) and each position is matched to the file that now holds
its bytes (`rotation.py`). `follower.py` drives that, and `file.py` hides compression and the limit on descriptors.
"""
