"""Language models behind an OpenAI-compatible server: hosted OpenAI, vLLM, llama.cpp, Ollama."""
