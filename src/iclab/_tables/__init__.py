"""This package is the one reader of users' files, as docs/files.md describes it.

A series is read in four steps, which `measurements.read_series` takes in turn:

1. `sources` reads a `Sheet` of named columns. Delimited text goes through the folder
   `text`, and a table that has types of its own goes through `frames`, after `parquet`
   or `workbooks` has opened its file. `widetables` makes a wide table long.
2. The folder `times` finds the columns that tell the time. Then `strays` leaves out
   rows that are no data, and `longtables` finds the columns that name the series.
   `columnroles` takes these turns.
3. `features` turns the remaining columns into numbers, with the help of `meanings` and
   `categories`. Until then, every column keeps its text.
4. `summing` adds up rows if the user asks for that, and `times.placement` puts the rows
   of each series on the steps of a `TimeAxis`. `transactions` refuses to forecast a
   record whose rows may be single events.

`arrays` reads a vector or a matrix, and shares the layout of text with step 1.
"""
