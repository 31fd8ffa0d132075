"""Gathers records into windows or sessions: a clock says when one closes, and a tally what it holds."""
