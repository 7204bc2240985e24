"""What every entry point does: it reviews its arguments, plans a scan and runs its trials."""
