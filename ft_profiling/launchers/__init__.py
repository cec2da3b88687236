"""One adapter for each kind of launcher, onto the recorder and the supervisor."""
