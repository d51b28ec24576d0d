"""What every package needs: errors, events, files, processes, records and secrets."""
