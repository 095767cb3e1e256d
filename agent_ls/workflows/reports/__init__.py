"""The artifacts that a run writes: report, summary, patch and trace."""
