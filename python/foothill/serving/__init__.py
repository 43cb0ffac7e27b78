"""Whether a chip and a server would take a checkpoint: see docs/serving.md. No torch here."""
