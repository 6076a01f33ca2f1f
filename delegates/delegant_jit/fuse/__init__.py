"""Second stage: merges operators into as few passes over memory as it can."""
