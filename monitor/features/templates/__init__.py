"""Messages are masked one by one, grouped into templates when a model is fitted, and kept in its catalogue."""
