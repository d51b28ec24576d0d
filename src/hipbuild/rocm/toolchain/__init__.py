"""Find, test and install ROCm. All that is known of its layouts is here."""
