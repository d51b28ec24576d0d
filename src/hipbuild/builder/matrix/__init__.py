"""Expand a request or a matrix into specs, keep the lock, and hand the specs to executors."""
