"""What a trained model leaks: extraction, attribute and membership inference, and defences (He et al. 2022)."""
