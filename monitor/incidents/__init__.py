"""Anomalies in, incidents out: one for each run of them, which pages once.

`tracker.py` is the one state machine that opens and closes incidents. Anomalies feed it, and so do the silences that
`absence.py` notices. `groups.py` joins incidents that begin together, `causes.py` weighs their keys, `cooldowns.py`
holds back blips, `feedback.py` applies what people have said, and `traces.py` keeps the values that a page plots.
"""
