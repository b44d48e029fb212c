"""What all kinds of resource share, and a folder for each family of them."""
