"""A slice is the lines that have one value of one field, such as the requests of a route or the lines of a host."""
