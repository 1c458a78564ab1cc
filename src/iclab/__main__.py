"""This module lets `python -m iclab` run the command line."""

from iclab._cli.app import main

if __name__ == "__main__":
    main()
