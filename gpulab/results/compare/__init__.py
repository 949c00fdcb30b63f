"""Which change made the difference: effects of factors, from runs that differ in one factor only."""
