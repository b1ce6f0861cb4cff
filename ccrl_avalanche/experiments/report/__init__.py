"""From a comparison's tidy table to statistics, figures, a page and a LaTeX table."""
