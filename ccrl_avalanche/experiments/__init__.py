"""Settings, single runs, and what they write."""
