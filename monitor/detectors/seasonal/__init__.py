"""The detector of samples that have a time. Every series has its own forecast and its own tail, learnt as it goes.

A seasonal decomposition made of medians says what to expect (`forecast.py`). Four views measure how far a value is from
that (`views.py`). The method of block maxima says how rare such a distance is for this series (`tails.py`). The
detector maps that rarity to a normal score, and combines the series of a sample into p(x) (`detector.py`).
docs/detection.md explains the method, and `tuning.py` holds all of its constants.
"""
