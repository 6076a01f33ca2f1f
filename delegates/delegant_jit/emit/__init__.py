"""Last stage: LLVM IR for a schedule. Only a cache miss imports this."""
