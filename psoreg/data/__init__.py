"""From records to numbers: the split, the normalizer and the windower."""
