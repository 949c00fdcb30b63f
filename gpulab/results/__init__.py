"""What a study leaves behind: records, their comparison, and the style of figures."""
