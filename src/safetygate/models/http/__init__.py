"""What every HTTP provider shares."""
