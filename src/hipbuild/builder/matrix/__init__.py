"""Expand a request or a matrix into specs, maintain the lock, and run the specs on executors."""
