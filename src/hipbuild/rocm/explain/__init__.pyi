from .explanation import explain_text as explain_text
