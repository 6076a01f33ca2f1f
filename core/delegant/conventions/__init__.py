"""What the format's options and quantization parameters mean, worked out once for every back end."""
