"""`python -m iclab`."""

from iclab._cli.app import main

if __name__ == "__main__":
    main()
