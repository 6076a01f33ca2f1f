"""From people's files to a model's inputs, and from its outputs to labelled results."""
