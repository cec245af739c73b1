"""The timing harness. It knows no operator."""
