"""What only the tuned paths use: TMA, the cost model and the launch cache."""
