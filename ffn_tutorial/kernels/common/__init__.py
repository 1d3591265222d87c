"""What every op's portable kernel shares."""
