"""From a plan and a training set to an ensemble: candidates, finalists and their average."""
