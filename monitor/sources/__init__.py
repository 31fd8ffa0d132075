"""Reads input from files, pipes, the journal, Kafka and Prometheus, and knows where to resume each of them.

`source.py` has the one interface and the table of schemes. A source hands on chunks of whole lines, or ready-made
records, and gives a position that is saved only after their results, so that input is read at least once.
"""
