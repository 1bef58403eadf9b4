"""What can be known of a program without running it. Nothing here changes it."""
