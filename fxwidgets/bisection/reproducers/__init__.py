"""Scripts that show an operator's fault with nothing but torch and the back end."""
