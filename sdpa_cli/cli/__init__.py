"""The command line: parse the arguments, call the API, and write the result."""
