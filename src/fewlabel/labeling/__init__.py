"""Help with labelling: which images to label next, and an app to label them in."""
