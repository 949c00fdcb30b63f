"""Three classic parallel programs: a tree sum, a bitonic sort and a Collatz search."""
