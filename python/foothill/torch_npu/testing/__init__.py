"""What tests that were written for the chip import."""
