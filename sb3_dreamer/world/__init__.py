"""The world model: encoder, recurrent state-space model, heads and representations.

Shapes, here and above: T steps of B replayed windows, H imagined steps from N starts, F features of a state,
A numbers of an encoded action, E of an embedding, and V categorical variables of K classes.
"""
