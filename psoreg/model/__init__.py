"""The stored model, and its predictions."""
