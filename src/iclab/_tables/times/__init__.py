"""This package finds the time of each row, and puts the rows in order of time.

`parsing` turns text into seconds, with the help of `dates` and `zones`. `roles` and
`numeric` judge which columns tell the time, and `clocks` combines those into one time a
row. `calendars` finds the steps that these times follow, and `placement` puts each row
on its step.
"""
