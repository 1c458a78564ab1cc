"""The figures of the two papers. Each is a grid of cells and a function that draws their table."""
