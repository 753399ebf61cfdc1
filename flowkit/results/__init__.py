"""The kinds of result, and the files that are made of one."""
