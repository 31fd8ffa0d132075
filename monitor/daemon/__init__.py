"""Runs the streams for as long as their input lasts, on one thread.

The loop gives each stream's runner a turn. A runner polls its source, feeds each shard's stream and passes the results
to the sink. Checkpoints save positions and state together, after the output that they cover.
"""
