"""The checker. It knows no lesson."""
