"""What a prompt gives away about its writer: a risk model, the phrases behind a risk, and rewriting.

It follows the InferenceGuard model card. `benchmarks.Guard` is its public class.
"""
