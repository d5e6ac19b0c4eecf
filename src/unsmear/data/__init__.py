"""Training pairs: randomised degradations of sharp pictures."""
