"""The compiler's own form: stages that loop over strided views and evaluate expressions."""
