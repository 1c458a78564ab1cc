"""This package reads a table from delimited text.

`lines` numbers the lines of a file. From the first of them, `separators`, `layout` and
`header` find how the table is written. `body` then reads every row, and `footers` finds
where the table ends.
"""
