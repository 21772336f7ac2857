"""Run the command line as ``python -m driftweir``."""

from driftweir.cli import main

if __name__ == "__main__":
    main(prog_name="driftweir")
