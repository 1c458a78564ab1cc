"""This package holds the two products that work on a real time series.

`diagnose` says how many independent rows a window of the series is worth. `backtest`
says which predictor and context suit one of its columns, and forecasts that column.
Neither imports the other. The modules beside them hold what they share.
"""
