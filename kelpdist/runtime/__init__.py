"""The session, and all that it does around a plan: feeds, fetches, and keeping ranks in step."""
