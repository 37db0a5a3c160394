"""`python -m dsvm` is the `dsvm` command."""

from dsvm.cli.main import main

if __name__ == "__main__":
    main()
