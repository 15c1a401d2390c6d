"""The stages of a model, one in each module. The module's name is the stage's `kind` in `model.json`."""
