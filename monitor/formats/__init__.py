"""Turns chunks of text into records: numbers, text fields, a time and, for a log, a message and a level.

`reader.Reader` is the way in. It holds back the first lines of each file or pipe, and `recognition` tells from them
which entry of the registry in `format` describes it. From then on `parser` reads each chunk in one pass: the format's
syntax cuts the lines into fields, `binding` puts those under the stream's names, and `schema` takes up new fields at
the first record that has a value for them. All of it works on whole columns, with Polars and NumPy, and
`spans` makes columns of the fields that NumPy finds without copying their bytes.
"""
