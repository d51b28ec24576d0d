"""Recognize known failures in a log, and suggest how to fix them."""
