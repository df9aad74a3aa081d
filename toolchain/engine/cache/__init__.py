"""Keys and what they are made of, and the local store that holds each action's outputs."""
