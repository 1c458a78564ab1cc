"""Many experiments at once: a grid of cells, run anywhere, and kept in a folder."""
