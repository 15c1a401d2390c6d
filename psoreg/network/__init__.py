"""One network: its layout, the compiled kernel and the trainers."""
