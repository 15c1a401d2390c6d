"""What is kept on disk: run folders, their journals, the stored model and prediction logs."""
