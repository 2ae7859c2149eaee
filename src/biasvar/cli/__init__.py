"""The command line: table reading, model names and terminal output."""
