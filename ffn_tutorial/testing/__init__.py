"""The checker, and the rule by which results are compared. Neither knows any lesson."""
