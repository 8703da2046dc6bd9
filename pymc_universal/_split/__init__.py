"""The split likelihood-ratio test."""
