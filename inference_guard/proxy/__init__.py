"""`guard proxy`: the guard between an app and any server with OpenAI's chat API."""
