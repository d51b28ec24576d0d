"""Shared utilities: errors, events, files, processes, records, settings and networking."""
