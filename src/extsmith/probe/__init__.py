"""Finds and probes every compiler, toolkit, build tool, GPU and torch."""
