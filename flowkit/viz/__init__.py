"""Arrays to pictures, and the HTML report."""
