"""From a config and records to a trained model: choose the stages, fit them, and calibrate."""
