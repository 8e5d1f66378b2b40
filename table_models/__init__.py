"""Linear models and boosted trees for tables of features, and for predicting numbers.

They are fitted from sums over rows. A local method takes those sums over one user's rows, and a federated method over
all users', so both sides run the same code.
"""
