"""From the copies of an object to a template: merging, joint fine-tuning, and the check of each instance."""
