"""What a model is, and the models that wrap other models."""
