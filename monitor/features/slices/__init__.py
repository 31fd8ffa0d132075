"""A slice is the lines that have one value of one field, such as the requests of a route or the lines of a host.

values.py says which slices a record belongs to, and cells.py counts them in each window. series/ then watches them.
"""
