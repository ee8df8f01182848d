"""The command line: one short file per command. Heavy imports wait inside their bodies."""
