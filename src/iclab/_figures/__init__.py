"""This package makes the figures of docs/gallery.md.

Each figure has a module with its `Recipe`: a list of a sweep's cells, and a function
that draws their table. `catalogue.py` lists them by name.
"""
