"""A model's way from a graph to bound steps: shapes, claims, partitions, memory, execution."""
