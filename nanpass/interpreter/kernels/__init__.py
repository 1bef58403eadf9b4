"""What ops compute, whatever dialect names them."""
