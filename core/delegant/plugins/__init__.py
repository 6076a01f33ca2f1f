"""The plugin API: delegates, operators, hooks, discovery and lifecycle."""
