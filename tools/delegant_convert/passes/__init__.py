"""Small, named rewrites of a draft. Each returns whether it changed anything."""
