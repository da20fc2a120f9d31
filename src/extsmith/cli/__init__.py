"""The command line: one small module for each command's options. The work is done in commands/."""
