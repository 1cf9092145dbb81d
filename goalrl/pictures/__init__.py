"""Goals that are pictures: learning a few numbers that say what a picture shows achieved, and how near is near."""
