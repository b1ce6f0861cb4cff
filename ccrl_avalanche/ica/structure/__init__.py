"""The choices at the fourth step, which models what differs between domains."""
