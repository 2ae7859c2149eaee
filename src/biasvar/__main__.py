"""`python -m biasvar` is the `biasvar` command."""

from biasvar.cli.main import main

if __name__ == "__main__":
    raise SystemExit(main())
