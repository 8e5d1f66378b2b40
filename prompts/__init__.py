"""Text only: templates, class descriptions and public demonstrations."""
