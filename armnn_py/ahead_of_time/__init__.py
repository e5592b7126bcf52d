"""Making plans ahead of any run, for the plan cache or for a compiled file."""
