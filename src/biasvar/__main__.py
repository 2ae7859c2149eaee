"""`python -m biasvar` is the `biasvar` command."""

from biasvar.cli.main import program

if __name__ == "__main__":
    program()
