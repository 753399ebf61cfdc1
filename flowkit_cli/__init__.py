"""The `flowkit` command line."""
