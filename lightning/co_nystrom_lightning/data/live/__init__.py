"""The rows of a live feed, put in order before a predictor sees them."""
