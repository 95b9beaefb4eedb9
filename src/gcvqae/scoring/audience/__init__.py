"""The users most likely to take an item. Unlike a list's scores, these chances compare between users."""
