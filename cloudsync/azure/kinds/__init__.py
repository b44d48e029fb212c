"""What all kinds share, and a folder for each family of them."""
