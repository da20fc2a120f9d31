"""Wheelhouses: filling one, and taking from one in place of a build."""
