"""Read a log of any size and origin, and name the failures in it."""

from hipbuild.logs.explanation import Cause, Explanation, explain_log, explain_text

__all__ = ["Cause", "Explanation", "explain_log", "explain_text"]
