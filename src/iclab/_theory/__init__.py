"""Closed-form errors of reduced linear attention. Symbols are those of docs/mathematics.md."""
