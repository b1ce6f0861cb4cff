"""The choices at the first step, which takes away units and columns that say nothing."""
