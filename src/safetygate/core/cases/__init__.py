"""What is asked: instances, rubrics and scenarios."""
