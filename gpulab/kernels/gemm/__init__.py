"""Matrix multiplication: `matmul` checks the arguments, a cost model picks a `Plan`, and `launches` binds it."""
