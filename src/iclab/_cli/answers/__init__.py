"""This package puts each command's result into a few sentences, with the answer first.

A command prints these by default. With `--full` it prints the result's own table.
"""
