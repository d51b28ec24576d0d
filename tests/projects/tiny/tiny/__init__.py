NAME = "tiny"
GREETING = "hello"
FAREWELL = "goodbye"
