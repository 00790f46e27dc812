"""The second form: a graph of a few kinds of array operation, with every cast spelt out.

expr          the form, and the exact identities that apply as it is built
instructions  the scalar operations that generated code has
lowering      pass 3: each op's lowering rule restates it in this form
symbolic      operators for such a rule's values, and long formulas as one operation
complexes     complex values as pairs of real ones, with the formulas of complex_functions
indices       NumPy's indexing, for such a rule
nesting       the bodies of loops and branches
rewrite       pass 4: rearranges matrix products and writes to slices, and then runs:
unrolling     turns short axes into separate columns
stencils      turns writes to nearly all of an array into arithmetic
copying       what those three share
"""
