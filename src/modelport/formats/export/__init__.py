"""The stages between a model's graph and a writer. A writer supplies only its `Target`, and stores the result.

1. `preparing` prunes the graph, makes its control flow functional, inlines its calls and freezes its variables.
2. `tables` fills each lookup table from constants, and `lists` makes tensors of lists for a target without any.
3. `translation` takes the graph, and each branch and loop in it, through the remaining stages:
   `simplifying` drops identities and folds constants, `rewriting` applies the target's rules, `refusals` lists what
   the target still lacks, and `fusing` joins each layer's ops into one kernel.

`rules/` has the rules that any target may choose. A target with all of TensorFlow's ops needs only `flatten`.
"""
