"""What to capture: each front end makes a plan."""
