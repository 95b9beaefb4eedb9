"""What any layer may use: checked settings, threads and limits on memory."""
