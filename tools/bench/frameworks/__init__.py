"""One module per framework, which does each job that it can in its own idiom.

`build(program)` gives its IR. A function named after a job takes that IR and returns the result; `parse` takes
what `print` gave. `values(ir, variables)` evaluates the roots, on the trip whose counter is `variables[0]`.
"""
