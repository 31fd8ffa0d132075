"""The daemon's HTTP server and pages, and the report.

A request goes from server.py (waitress) through access.py to site.py, which has one method for each page. That asks the
store and the timeline by indexed queries, and fills a Jinja template. Plots are inline SVG, laid out by plots.py. No
page has a script or loads anything.
"""
