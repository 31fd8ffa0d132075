"""Drives one stream through the stages. `run`, `score`, `evaluate` and `report` all use it, so they agree.

Start at `stream.py`. It sends input through `pipeline.py` to get samples, and those through `scoring.py` to get
verdicts and incidents. `schedule.py` says when to fit a model, `training.py` fits it, and `reloader.py` carries a
stream across restarts and changes of settings. Nothing here does I/O or reads a clock.
"""
