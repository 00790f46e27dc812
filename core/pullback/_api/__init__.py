"""What makes the layers below one library: the methods of `Tensor`, and the names in `pullback`.

methods, operators   attach them to `Tensor`
namespace            the names that load on first use
hints                errors that show our spelling of another framework's habit
adopted, matrix      how a tensor acts for adopted code, and as an `np.matrix`
"""
